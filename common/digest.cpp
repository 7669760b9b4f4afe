#include "common/digest.hpp"

#include <openssl/evp.h>

#include "common/openssl.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kHashAction = "cannot hash";
constexpr size_t kHashBlockSize = 64;

// OpenSSL's own HMAC and HKDF look their hash up by name and copy several contexts, which takes longer than the hashing
// of a header does. Every open of a file needs both, so they are put together here.
class Hasher {
 public:
  void start() {
    static const auto algorithm = own<EVP_MD_free>(EVP_MD_fetch(nullptr, "SHA256", nullptr), "cannot find SHA-256");
    check_openssl(EVP_DigestInit_ex2(context_.get(), algorithm.get(), nullptr), kHashAction);
  }
  void add(std::initializer_list<ByteView> parts) {
    for (const ByteView part : parts)
      check_openssl(EVP_DigestUpdate(context_.get(), part.data(), part.size()), kHashAction);
  }
  void finish(uint8_t* digest) { check_openssl(EVP_DigestFinal_ex(context_.get(), digest, nullptr), kHashAction); }

  // RFC 2104. `mac` may be one of the parts.
  void hmac(ByteView key, std::initializer_list<ByteView> parts, uint8_t* mac) {
    Secret<kHashBlockSize> padded;
    if (key.size() > kHashBlockSize) {
      start();
      add({key});
      finish(padded.data());
    } else {
      std::ranges::copy(key, padded.data());
    }
    Secret<sizeof(Digest)> inner;
    for (uint8_t& byte : MutableBytes(padded)) byte ^= 0x36U;
    start();
    add({padded});
    add(parts);
    finish(inner.data());
    for (uint8_t& byte : MutableBytes(padded)) byte ^= 0x36U ^ 0x5cU;
    start();
    add({padded, inner});
    finish(mac);
  }

 private:
  // It holds keys, and OpenSSL wipes it as it goes.
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context_ = own<EVP_MD_CTX_free>(EVP_MD_CTX_new(), kHashAction);
};

}  // namespace

Digest sha256(std::initializer_list<ByteView> parts) {
  Digest digest;
  Hasher hasher;
  hasher.start();
  hasher.add(parts);
  hasher.finish(digest.data());
  return digest;
}

Digest hmac_sha256(const Key256& key, std::initializer_list<ByteView> parts) {
  Digest mac;
  Hasher().hmac(key, parts, mac.data());
  return mac;
}

void hkdf_sha256(ByteView input_key, ByteView salt, ByteView info, MutableBytes output) {
  if (output.size() > 255 * sizeof(Digest)) throw std::invalid_argument("HKDF cannot derive so much");
  Hasher hasher;
  Secret<sizeof(Digest)> extracted;
  Secret<sizeof(Digest)> block;
  hasher.hmac(salt, {input_key}, extracted.data());
  for (uint8_t number = 1; !output.empty(); ++number) {
    hasher.hmac(extracted, {ByteView(block).first(number == 1 ? 0 : block.size()), info, {&number, 1}}, block.data());
    const size_t size = std::min(output.size(), block.size());
    std::copy_n(block.data(), size, output.begin());
    output = output.subspan(size);
  }
}

Key256 derive_key(ByteView input_key, std::string_view label) {
  Key256 key;
  hkdf_sha256(input_key, {}, bytes_of(label), key);
  return key;
}

}  // namespace gpucryptfs
