#include "keywrap/aes_key_wrap.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/modes.h>

#include "common/openssl.hpp"

namespace gpucryptfs {
namespace {

constexpr unsigned kAesBlock = 16;

enum class Direction : uint8_t { unwrap = 0, wrap = 1 };

struct BlockCipher {
  EVP_CIPHER_CTX* context;
  bool* has_failed;
};

void transform_block(const unsigned char* input, unsigned char* output, const void* block_cipher) {
  const auto& [context, has_failed] = *static_cast<const BlockCipher*>(block_cipher);
  if (EVP_Cipher(context, output, input, kAesBlock) <= 0) *has_failed = true;
}

// Returns whether it filled `output`. OpenSSL's cipher "AES-256-WRAP" does not use the processor's AES instructions,
// and takes 5 µs for a key. So its wrap is given a block cipher that does.
bool transform(Direction direction, const Key256& wrapping_key, ByteView input, MutableBytes output) {
  // Fetched once, since that costs more than a wrap. Never freed, since OpenSSL may be gone by then.
  static const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(nullptr, "AES-256-ECB", nullptr);
  const auto context = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), "cannot make a cipher context");
  check_openssl(
      EVP_CipherInit_ex2(context.get(), cipher, wrapping_key.data(), nullptr, static_cast<int>(direction), nullptr),
      "cannot start AES key wrap");
  bool has_failed = false;
  BlockCipher block_cipher{context.get(), &has_failed};
  const auto call = direction == Direction::wrap ? CRYPTO_128_wrap : CRYPTO_128_unwrap;
  const size_t size = call(&block_cipher, nullptr, output.data(), input.data(), input.size(), transform_block);
  return size == output.size() && !has_failed;
}

}  // namespace

Bytes aes_key_wrap(const Key256& wrapping_key, ByteView keys) {
  Bytes wrapped(keys.size() + kKeyWrapOverhead);
  check_openssl(transform(Direction::wrap, wrapping_key, keys, wrapped) ? 1 : 0, "cannot wrap a key");
  return wrapped;
}

std::optional<SecretBytes> aes_key_unwrap(const Key256& wrapping_key, ByteView wrapped) {
  if (wrapped.size() <= kKeyWrapOverhead) return std::nullopt;
  SecretBytes keys(wrapped.size() - kKeyWrapOverhead);
  if (transform(Direction::unwrap, wrapping_key, wrapped, keys)) return keys;
  ERR_clear_error();
  return std::nullopt;
}

}  // namespace gpucryptfs
