#include "crypto/rsa.hpp"

#include <openssl/err.h>
#include <openssl/rsa.h>

#include "common/key_traces.hpp"
#include "crypto/locked_rsa_key.hpp"
#include "crypto/openssl_key.hpp"
#include "crypto/rsa_key.hpp"

namespace gpucryptfs {
namespace {

// Calls `apply(input, output)`, which says whether it worked, for each input that is in range.
template <typename Apply>
void for_each_item(const RsaPublicKey& key, ByteView inputs, MutableBytes outputs, std::span<RsaOutcome> outcomes,
                   Apply apply) {
  check_rsa_batch(key, inputs, outputs, outcomes);
  SecretBytes result(key.size());
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const ByteView input = inputs.subspan(i * key.size(), key.size());
    if (below_in_constant_time(input, key.modulus)) {
      outcomes[i] = apply(input, result) ? RsaOutcome::done : RsaOutcome::check_failed;
    } else {
      outcomes[i] = RsaOutcome::out_of_range;
    }
    if (outcomes[i] != RsaOutcome::done) wipe(result);
    std::ranges::copy(result, outputs.subspan(i * key.size()).begin());
  }
}

// Raises a private operation's result to the public exponent. OpenSSL's public operation would skip the result's
// leading zero bytes, and whether the first is zero is all that Manger's attack on OAEP needs to learn.
class ResultCheck {
 public:
  explicit ResultCheck(const RsaPublicKey& key) : modulus_(number_of(key.modulus)) {
    check_openssl(BN_MONT_CTX_set(montgomery_.get(), modulus_.get(), new_scratch().get()), kAction);
  }

  [[nodiscard]] bool passes(ByteView input, ByteView result) const {
    SecretBytes guarded(1 + result.size(), 1);
    std::ranges::copy(result, guarded.begin() + 1);
    const OpenSslNumber number = number_of(guarded);
    check_openssl(BN_clear_bit(number.get(), static_cast<int>(8 * result.size())), kAction);
    check_openssl(BN_mod_exp_mont(number.get(), number.get(), exponent_.get(), modulus_.get(), new_scratch().get(),
                                  montgomery_.get()),
                  kAction);
    return BN_cmp(number.get(), number_of(input).get()) == 0;
  }

 private:
  static constexpr std::string_view kAction = "cannot check an RSA result";

  static Owned<BN_CTX, BN_CTX_free> new_scratch() { return own<BN_CTX_free>(BN_CTX_new(), kAction); }

  OpenSslNumber modulus_;
  OpenSslNumber exponent_ = number_of_word(kRsaPublicExponent);
  Owned<BN_MONT_CTX, BN_MONT_CTX_free> montgomery_ = own<BN_MONT_CTX_free>(BN_MONT_CTX_new(), kAction);
};

class CpuPrivateKey final : public RsaPrivateKey {
 public:
  CpuPrivateKey(const RsaPublicKey& public_key, ByteView crt_values)
      : public_key_(public_key), key_(public_key, crt_values), check_(public_key) {}

  void apply(ByteView inputs, MutableBytes outputs, std::span<RsaOutcome> outcomes) override {
    for_each_item(public_key_, inputs, outputs, outcomes, [&](ByteView input, MutableBytes output) {
      return key_.apply(input, output) && check_.passes(input, output);
    });
    erase_key_traces();
  }

 private:
  RsaPublicKey public_key_;
  LockedRsaKey key_;
  ResultCheck check_;
};

class CpuRsa final : public RsaEngine {
 public:
  explicit CpuRsa(PageCipher& cipher) : cipher_(cipher) {}

  std::vector<EncryptedRsaKey> generate_batch(size_t bits, size_t count, const Key256& private_page_key) override {
    check_rsa_bits(bits);
    std::vector<EncryptedRsaKey> keys;
    while (keys.size() < count) {
      // OpenSSL's default exponent is ours.
      const auto key =
          own<EVP_PKEY_free>(EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", bits), "cannot generate an RSA key");
      keys.push_back(encrypt_rsa_key(cipher_, public_key_of(key), crt_values_of(key), private_page_key));
    }
    return keys;
  }

  std::unique_ptr<RsaPrivateKey> decrypt_key(const EncryptedRsaKey& key, const Key256& private_page_key) override {
    SecretBytes plain(kPageDataSize);
    decrypt_rsa_key(cipher_, key, private_page_key, plain.data());
    return std::make_unique<CpuPrivateKey>(key.public_key, plain);
  }

  void apply_public(const RsaPublicKey& key, ByteView inputs, MutableBytes outputs,
                    std::span<RsaOutcome> outcomes) override {
    constexpr std::string_view kAction = "cannot start an RSA operation";
    check_rsa_key(key);
    const OpenSslKey loaded = to_openssl_key(key, {});
    const auto context = own<EVP_PKEY_CTX_free>(EVP_PKEY_CTX_new_from_pkey(nullptr, loaded.get(), nullptr), kAction);
    check_openssl(EVP_PKEY_encrypt_init(context.get()), kAction);
    check_openssl(EVP_PKEY_CTX_set_rsa_padding(context.get(), RSA_NO_PADDING), kAction);
    for_each_item(key, inputs, outputs, outcomes, [&](ByteView input, MutableBytes output) {
      size_t size = output.size();
      if (EVP_PKEY_encrypt(context.get(), output.data(), &size, input.data(), input.size()) > 0) return true;
      ERR_clear_error();
      return false;
    });
  }

 private:
  PageCipher& cipher_;
};

}  // namespace

std::unique_ptr<RsaEngine> make_cpu_rsa(PageCipher& cipher) { return std::make_unique<CpuRsa>(cipher); }

}  // namespace gpucryptfs
