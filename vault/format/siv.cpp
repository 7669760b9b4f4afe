#include "vault/format/siv.hpp"

#include <openssl/core_names.h>
#include <openssl/evp.h>

#include "common/key_traces.hpp"
#include "common/locked_memory.hpp"
#include "common/openssl.hpp"

namespace gpucryptfs {
namespace {

using Block = std::array<uint8_t, Siv::kTagSize>;
constexpr size_t kHalfKey = Siv::Key::size() / 2;
constexpr std::string_view kAction = "cannot run AES-SIV";

// Multiplies by x in GF(2^128), with no branch.
Block doubled(const Block& block) {
  Block result;
  for (size_t i = 0; i + 1 < block.size(); ++i) result[i] = block[i] << 1U | block[i + 1] >> 7U;
  result.back() = block.back() << 1U ^ (block[0] >> 7U) * 0x87U;
  return result;
}

void mix_into(Block& block, ByteView bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) block[i] ^= bytes[i];
}

}  // namespace

class Siv::Contexts {
 public:
  explicit Contexts(const Key& key) {
    const auto algorithm = own<EVP_MAC_free>(EVP_MAC_fetch(nullptr, "CMAC", nullptr), "cannot find CMAC");
    mac_ = own<EVP_MAC_CTX_free>(EVP_MAC_CTX_new(algorithm.get()), kAction);
    const std::array parameters{
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_CIPHER, const_cast<char*>("AES-256-CBC"), 0),
        OSSL_PARAM_construct_end()};
    check_openssl(EVP_MAC_CTX_set_params(mac_.get(), parameters.data()), kAction);
    check_openssl(EVP_EncryptInit_ex2(counter_.get(), EVP_aes_256_ctr(), nullptr, nullptr, nullptr), kAction);
    set_key(key);
    mac_of_zero_ = mac({Block{}});
  }

  void set_key(const Key& key) {
    check_openssl(EVP_MAC_init(mac_.get(), key.data(), kHalfKey, nullptr), kAction);
    check_openssl(EVP_EncryptInit_ex2(counter_.get(), nullptr, key.data() + kHalfKey, nullptr, nullptr), kAction);
  }

  // The RFC's S2V.
  Block tag(ByteView plain, Associated associated) {
    Block sum = mac_of_zero_;
    for (const ByteView part : associated) {
      sum = doubled(sum);
      mix_into(sum, mac({part}));
    }
    if (plain.size() >= kTagSize) {
      mix_into(sum, plain.last(kTagSize));
      return mac({plain.first(plain.size() - kTagSize), sum});
    }
    sum = doubled(sum);
    mix_into(sum, plain);
    sum[plain.size()] ^= 0x80U;
    return mac({sum});
  }

  void apply_key_stream(Block tag, ByteView input, uint8_t* output) {
    if (input.empty()) return;
    tag[8] &= 0x7fU;
    tag[12] &= 0x7fU;
    int length = 0;
    check_openssl(EVP_EncryptInit_ex2(counter_.get(), nullptr, nullptr, tag.data(), nullptr), kAction);
    check_openssl(EVP_EncryptUpdate(counter_.get(), output, &length, input.data(), static_cast<int>(input.size())),
                  kAction);
  }

 private:
  Block mac(std::initializer_list<ByteView> parts) {
    check_openssl(EVP_MAC_init(mac_.get(), nullptr, 0, nullptr), kAction);  // Starts again under the same key.
    for (const ByteView part : parts) check_openssl(EVP_MAC_update(mac_.get(), part.data(), part.size()), kAction);
    Block result;
    size_t length = 0;
    check_openssl(EVP_MAC_final(mac_.get(), result.data(), &length, result.size()), kAction);
    return result;
  }

  Owned<EVP_MAC_CTX, EVP_MAC_CTX_free> mac_;
  Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> counter_ = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), kAction);
  Block mac_of_zero_{};
};

Siv::Siv(const Key& key)
    : key_(locked_copy(key)), contexts_([this] {
        const OpenSslLocks key_schedules;
        return std::make_unique<Contexts>(*key_);
      }) {}
Siv::~Siv() = default;

// Idle contexts keep the key only if they are in locked memory.
template <typename Work>
void Siv::with_contexts(const Work& work) const {
  Pool<Contexts>::Item contexts = contexts_.take();
  const bool keeps_key = openssl_memory_can_be_locked();
  try {
    if (!keeps_key) contexts->set_key(*key_);
    work(*contexts);
    if (!keeps_key) contexts->set_key(Key());
  } catch (...) {
    contexts_.discard(std::move(contexts));
    throw;
  }
}

Bytes Siv::encrypt(ByteView plain, Associated associated) const {
  Bytes encrypted(kTagSize + plain.size());
  with_contexts([&](Contexts& contexts) {
    const Block tag = contexts.tag(plain, associated);
    std::ranges::copy(tag, encrypted.begin());
    contexts.apply_key_stream(tag, plain, encrypted.data() + kTagSize);
  });
  return encrypted;
}

std::optional<Bytes> Siv::open(ByteView encrypted, Associated associated) const {
  if (encrypted.size() < kTagSize) return std::nullopt;
  Block tag;
  std::ranges::copy(encrypted.first(kTagSize), tag.begin());
  Bytes plain(encrypted.size() - kTagSize);
  bool authentic = false;
  with_contexts([&](Contexts& contexts) {
    contexts.apply_key_stream(tag, encrypted.subspan(kTagSize), plain.data());
    authentic = equal_in_constant_time(tag, contexts.tag(plain, associated));
  });
  if (authentic) return plain;
  wipe(plain);
  return std::nullopt;
}

}  // namespace gpucryptfs
