#include "keywrap/rsa_pem.hpp"

#include <fmt/format.h>
#include <openssl/core_names.h>
#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "common/secret_text.hpp"
#include "common/text.hpp"
#include "crypto/openssl_key.hpp"
#include "crypto/page_cipher.hpp"
#include "crypto/rsa_key.hpp"
#include "keywrap/key_format.hpp"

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

// What a file of keys holds. As in OpenSSL, the first key counts, and certificates and other text are passed over.
class KeyFinder {
 public:
  explicit KeyFinder(ByteView saved) : contents_(to_utf8(saved)) {
    const LockedBytes pem = without_indentation(contents_);
    constexpr std::string_view kBegin = "-----BEGIN ";
    std::string_view rest = text_of(pem);
    if (rest.find(kBegin) == std::string_view::npos) consider(saved, "DER");
    for (size_t start = 0; !private_key_ && (start = rest.find(kBegin)) != std::string_view::npos;) {
      rest.remove_prefix(start);
      const std::string_view block = rest.substr(0, rest.find(kBegin, 1));
      rest.remove_prefix(block.size());
      consider(bytes_of(block), "PEM");
      if (block.find("PRIVATE KEY-----") != std::string_view::npos) has_private_block_ = true;
    }
  }

  // It may still be unreadable.
  [[nodiscard]] bool has_private_key() const { return private_key_ || has_private_block_ || wants_password_; }

  // The private one if there is one. Otherwise the public one, unless `prefers_private` and a private one is
  // unreadable.
  OpenSslKey take(std::string_view name, bool prefers_private) {
    if (private_key_) return std::move(private_key_);
    if (other_key_ && !public_key_) return std::move(other_key_);
    if (public_key_ && !(prefers_private && has_private_key())) return std::move(public_key_);
    if (wants_password_) {
      throw usage_error(fmt::format("the key in {} has a password; pipe it through 'openssl pkey' first", quote(name)));
    }
    refuse_other_key_format(contents_, name, KeyFormat::bare_key);
    throw damage_error(fmt::format(
        "{} holds no well-formed key in PEM or DER; check the path, or restore it from a copy", quote(name)));
  }

 private:
  // As a key has after it was pasted into other text. Line ends become line feeds, too.
  static LockedBytes without_indentation(ByteView text) {
    LockedBytes lines;
    lines.reserve(text.size());
    for (size_t i = 0; i < text.size(); ++i) {
      const bool starts_line = lines.empty() || lines.back() == '\n';
      if (starts_line && (text[i] == ' ' || text[i] == '\t')) continue;
      if (text[i] == '\r' && i + 1 < text.size() && (text[i + 1] == '\n' || text[i + 1] == '\r')) continue;
      lines.push_back(text[i] == '\r' ? '\n' : text[i]);
    }
    return lines;
  }

  void consider(ByteView encoded, const char* form) {
    if (encoded.empty()) return;
    // RSA comes first, since a public key in PKCS #1 also passes for Diffie-Hellman parameters.
    OpenSslKey key = decode(encoded, form, "RSA");
    if (!key) key = decode(encoded, form, nullptr);
    if (!key) return;
    OpenSslKey& place = EVP_PKEY_is_a(key.get(), "RSA") != 1   ? other_key_
                        : value_of(key, OSSL_PKEY_PARAM_RSA_D) ? private_key_
                                                               : public_key_;
    if (!place) place = std::move(key);
  }

  OpenSslKey decode(ByteView encoded, const char* form, const char* type) {
    EVP_PKEY* decoded = nullptr;
    const auto decoder = own<OSSL_DECODER_CTX_free>(
        OSSL_DECODER_CTX_new_for_pkey(&decoded, form, nullptr, type, 0, nullptr, nullptr), kAction);
    const auto refuse = [](char* /*password*/, int /*size*/, int /*writing*/, void* asked) {
      *static_cast<bool*>(asked) = true;
      return -1;
    };
    check_openssl(OSSL_DECODER_CTX_set_pem_password_cb(decoder.get(), refuse, &wants_password_), kAction);
    const uint8_t* next = encoded.data();
    size_t size = encoded.size();
    OSSL_DECODER_from_data(decoder.get(), &next, &size);
    ERR_clear_error();
    return OpenSslKey(decoded);
  }

  const LockedBytes contents_;
  OpenSslKey private_key_;
  OpenSslKey public_key_;
  OpenSslKey other_key_;  // Not for RSA.
  bool has_private_block_ = false;
  bool wants_password_ = false;
};

RsaPublicKey checked_public_key(const OpenSslKey& key, std::string_view name) {
  if (EVP_PKEY_is_a(key.get(), "RSA") != 1) {
    const char* type = EVP_PKEY_get0_type_name(key.get());
    throw unsupported(
        name, fmt::format("its type is {}, which is not for RSA encryption", type != nullptr ? type : "unknown"));
  }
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

SecretBytes format_private_pem(const EncryptedRsaKey& key, const Key256& private_page_key) {
  SecretBytes crt_values(kPageDataSize);
  decrypt_rsa_key(*make_cpu_page_cipher(), key, private_page_key, crt_values.data());
  const SecretBytes exponent = KeyArithmetic(to_openssl_key(key.public_key, crt_values)).private_exponent();
  const OpenSslKey whole = to_openssl_key(key.public_key, crt_values, exponent);
  const auto output = own<BIO_free>(BIO_new(BIO_s_secmem()), kAction);
  check_openssl(PEM_write_bio_PrivateKey(output.get(), whole.get(), nullptr, nullptr, 0, nullptr, nullptr), kAction);
  SecretBytes text(BIO_ctrl_pending(output.get()));
  check_openssl(BIO_read(output.get(), text.data(), static_cast<int>(text.size())), kAction);
  return text;
}

RsaPublicKey parse_public_pem(ByteView text, std::string_view name) {
  return checked_public_key(KeyFinder(text).take(name, false), name);
}

bool holds_private_key(ByteView text) { return KeyFinder(text).has_private_key(); }

EncryptedRsaKey parse_private_pem(ByteView text, std::string_view name, const Key256& private_page_key) {
  const OpenSslKey key = KeyFinder(text).take(name, true);
  RsaPublicKey public_key = checked_public_key(key, name);
  if (!value_of(key, OSSL_PKEY_PARAM_RSA_D)) {
    throw usage_error(fmt::format("{} holds only a public key; give the private one", quote(name)));
  }
  if (value_of(key, OSSL_PKEY_PARAM_RSA_FACTOR3)) throw unsupported(name, "it has more than two primes");
  const KeyArithmetic arithmetic(key);
  if (!arithmetic.primes_make_modulus()) throw mismatched(name);
  if (!arithmetic.primes_are_balanced()) throw unsupported(name, "its primes differ in length");
  if (!arithmetic.crt_values_match()) throw mismatched(name);
  return encrypt_rsa_key(*make_cpu_page_cipher(), std::move(public_key), crt_values_of(key), private_page_key);
}

}  // namespace gpucryptfs
