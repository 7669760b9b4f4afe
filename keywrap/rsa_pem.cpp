#include "keywrap/rsa_pem.hpp"

#include <fmt/core.h>
#include <openssl/core_names.h>
#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "common/text.hpp"
#include "gpu/aes/page_cipher_cpu.hpp"
#include "gpu/bignum/openssl_key.hpp"
#include "gpu/bignum/rsa_key.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kAction = "cannot convert an RSA key";

using SecretNumber = Owned<BIGNUM, BN_clear_free>;

SecretNumber new_number() {
  auto number = own<BN_clear_free>(BN_secure_new(), kAction);
  BN_set_flags(number.get(), BN_FLG_CONSTTIME);
  return number;
}

// Null if the key has no such value.
SecretNumber value_of(const OpenSslKey& key, const char* name) {
  SecretNumber number = new_number();
  BIGNUM* target = number.get();
  if (EVP_PKEY_get_bn_param(key.get(), name, &target) <= 0) number.reset();
  return number;
}

// Sums on the values of a private key.
class KeyArithmetic {
 public:
  explicit KeyArithmetic(const OpenSslKey& key) : key_(key) {}

  // The least one, as FIPS 186-5 asks: 1/e modulo lcm(p-1, q-1).
  [[nodiscard]] SecretBytes private_exponent() const {
    const auto divisor = new_number();
    const auto number = product(p_less_one_, q_less_one_);
    check_openssl(BN_gcd(divisor.get(), p_less_one_.get(), q_less_one_.get(), scratch_.get()), kAction);
    const auto order = new_number();
    check_openssl(BN_div(order.get(), nullptr, number.get(), divisor.get(), scratch_.get()), kAction);
    check_openssl(BN_mod_inverse(number.get(), e_.get(), order.get(), scratch_.get()) != nullptr ? 1 : 0, kAction);
    SecretBytes bytes(EVP_PKEY_get_size(key_.get()));
    check_openssl(BN_bn2binpad(number.get(), bytes.data(), static_cast<int>(bytes.size())), kAction);
    return bytes;
  }

  [[nodiscard]] bool primes_are_balanced() const {
    return 2 * std::max(BN_num_bits(p_.get()), BN_num_bits(q_.get())) <= EVP_PKEY_get_bits(key_.get());
  }

  [[nodiscard]] bool primes_make_modulus() const {
    return BN_cmp(product(p_, q_).get(), value(OSSL_PKEY_PARAM_RSA_N).get()) == 0;
  }

  [[nodiscard]] bool crt_values_match() const {
    return is_inverse(value(OSSL_PKEY_PARAM_RSA_EXPONENT1), e_, p_less_one_) &&
           is_inverse(value(OSSL_PKEY_PARAM_RSA_EXPONENT2), e_, q_less_one_) &&
           is_inverse(value(OSSL_PKEY_PARAM_RSA_COEFFICIENT1), q_, p_);
  }

 private:
  // Zero if there is none.
  [[nodiscard]] SecretNumber value(const char* name) const {
    SecretNumber number = value_of(key_, name);
    return number ? std::move(number) : new_number();
  }

  [[nodiscard]] SecretNumber less_one(const char* name) const {
    SecretNumber number = value(name);
    check_openssl(BN_sub_word(number.get(), 1), kAction);
    return number;
  }

  [[nodiscard]] SecretNumber product(const SecretNumber& left, const SecretNumber& right) const {
    SecretNumber number = new_number();
    check_openssl(BN_mul(number.get(), left.get(), right.get(), scratch_.get()), kAction);
    return number;
  }

  [[nodiscard]] bool is_inverse(const SecretNumber& inverse, const SecretNumber& of,
                                const SecretNumber& modulus) const {
    const auto rest = new_number();
    check_openssl(BN_nnmod(rest.get(), product(inverse, of).get(), modulus.get(), scratch_.get()), kAction);
    return BN_is_one(rest.get()) == 1 && BN_cmp(inverse.get(), modulus.get()) < 0;
  }

  const OpenSslKey& key_;
  Owned<BN_CTX, BN_CTX_free> scratch_ = own<BN_CTX_free>(BN_CTX_secure_new(), kAction);
  SecretNumber e_ = value(OSSL_PKEY_PARAM_RSA_E);
  SecretNumber p_ = value(OSSL_PKEY_PARAM_RSA_FACTOR1);
  SecretNumber q_ = value(OSSL_PKEY_PARAM_RSA_FACTOR2);
  SecretNumber p_less_one_ = less_one(OSSL_PKEY_PARAM_RSA_FACTOR1);
  SecretNumber q_less_one_ = less_one(OSSL_PKEY_PARAM_RSA_FACTOR2);
};

Error unsupported(std::string_view name, std::string_view reason) {
  return usage_error(
      fmt::format("the key in {} is not supported: {}; make one with 'gpucryptfs rsa keygen'", quote(name), reason));
}

Error mismatched(std::string_view name) {
  return damage_error(fmt::format("the numbers of the key in {} do not match; restore it from a copy", quote(name)));
}

OpenSslKey decode(ByteView text, std::string_view name) {
  EVP_PKEY* decoded = nullptr;
  const auto decoder = own<OSSL_DECODER_CTX_free>(
      OSSL_DECODER_CTX_new_for_pkey(&decoded, "PEM", nullptr, nullptr, 0, nullptr, nullptr), kAction);
  bool wants_password = false;
  const auto refuse = [](char* /*password*/, int /*size*/, int /*writing*/, void* asked) {
    *static_cast<bool*>(asked) = true;
    return -1;
  };
  check_openssl(OSSL_DECODER_CTX_set_pem_password_cb(decoder.get(), refuse, &wants_password), kAction);
  const uint8_t* next = text.data();
  size_t size = text.size();
  if (size != 0) OSSL_DECODER_from_data(decoder.get(), &next, &size);
  ERR_clear_error();
  OpenSslKey key(decoded);
  if (key) return key;
  if (wants_password) {
    throw usage_error(fmt::format("the key in {} has a password; pipe it through 'openssl pkey' first", quote(name)));
  }
  throw damage_error(
      fmt::format("{} holds no well-formed PEM key; check the path, or restore it from a copy", quote(name)));
}

RsaPublicKey checked_public_key(const OpenSslKey& key, std::string_view name) {
  if (EVP_PKEY_is_a(key.get(), "RSA") != 1) throw unsupported(name, "it is not for RSA encryption");
  const SecretNumber exponent = value_of(key, OSSL_PKEY_PARAM_RSA_E);
  if (!exponent || BN_is_word(exponent.get(), kRsaPublicExponent) != 1) {
    throw unsupported(name, "its public exponent is not 65537");
  }
  check_rsa_bits(EVP_PKEY_get_bits(key.get()));
  RsaPublicKey public_key = public_key_of(key);
  check_rsa_key(public_key);
  return public_key;
}

}  // namespace

SecretBytes format_private_pem(const SealedRsaKey& key, const Key256& sealing_key) {
  SecretBytes crt_values(kPageDataSize);
  unseal_rsa_key(*make_cpu_page_cipher(), key, sealing_key, crt_values.data());
  const SecretBytes exponent = KeyArithmetic(to_openssl_key(key.public_key, crt_values)).private_exponent();
  const OpenSslKey whole = to_openssl_key(key.public_key, crt_values, exponent);
  const auto output = own<BIO_free>(BIO_new(BIO_s_secmem()), kAction);
  check_openssl(PEM_write_bio_PrivateKey(output.get(), whole.get(), nullptr, nullptr, 0, nullptr, nullptr), kAction);
  SecretBytes text(BIO_ctrl_pending(output.get()));
  check_openssl(BIO_read(output.get(), text.data(), static_cast<int>(text.size())), kAction);
  return text;
}

RsaPublicKey parse_public_pem(ByteView text, std::string_view name) {
  return checked_public_key(decode(text, name), name);
}

SealedRsaKey parse_private_pem(ByteView text, std::string_view name, const Key256& sealing_key) {
  const OpenSslKey key = decode(text, name);
  RsaPublicKey public_key = checked_public_key(key, name);
  if (!value_of(key, OSSL_PKEY_PARAM_RSA_D)) {
    throw usage_error(fmt::format("{} holds only a public key; give the private one", quote(name)));
  }
  if (value_of(key, OSSL_PKEY_PARAM_RSA_FACTOR3)) throw unsupported(name, "it has more than two primes");
  const KeyArithmetic arithmetic(key);
  if (!arithmetic.primes_make_modulus()) throw mismatched(name);
  if (!arithmetic.primes_are_balanced()) throw unsupported(name, "its primes differ in length");
  if (!arithmetic.crt_values_match()) throw mismatched(name);
  return seal_rsa_key(*make_cpu_page_cipher(), std::move(public_key), crt_values_of(key), sealing_key);
}

}  // namespace gpucryptfs
