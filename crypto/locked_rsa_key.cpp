// Where OpenSSL's memory cannot be locked, the key that stays has only the public numbers and the blinding, which costs
// as much to set up as a whole operation. It hands each blinded input to a key that is made for that input alone, as it
// would to a smart card.
#include "crypto/locked_rsa_key.hpp"

#include <openssl/err.h>
#include <openssl/rsa.h>

#include "common/key_traces.hpp"
#include "crypto/openssl_key.hpp"
#include "crypto/rsa_key.hpp"

// Only OpenSSL's older calls can separate the blinding from the private numbers.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace gpucryptfs {
namespace {

constexpr std::string_view kLoadAction = "cannot load an RSA key";

void free_rsa(RSA* key) { RSA_free(key); }

Owned<RSA, free_rsa> rsa_with_modulus(OpenSslNumber modulus, const RSA_METHOD* method) {
  auto key = own<free_rsa>(RSA_new(), kLoadAction);
  check_openssl(RSA_set_method(key.get(), method), kLoadAction);
  OpenSslNumber exponent = number_of_word(kRsaPublicExponent);
  // OpenSSL uses d only to try again after a wrong CRT result. We want that to fail our check.
  OpenSslNumber no_d = number_of_word(1);
  RSA_set0_key(key.get(), modulus.release(), exponent.release(), no_d.release());
  return key;
}

Owned<RSA, free_rsa> whole_rsa(OpenSslNumber modulus, ByteView crt_values) {
  const size_t width = crt_values.size() / kCrtValueCount;
  std::array<OpenSslNumber, kCrtValueCount> numbers;
  for (size_t i = 0; i < kCrtValueCount; ++i) numbers[i] = number_of(crt_values.subspan(i * width, width));
  auto& [p, q, exponent_p, exponent_q, q_inverse] = numbers;
  auto key = rsa_with_modulus(std::move(modulus), RSA_PKCS1_OpenSSL());
  // These mark the numbers for arithmetic in constant time.
  RSA_set0_factors(key.get(), p.release(), q.release());
  RSA_set0_crt_params(key.get(), exponent_p.release(), exponent_q.release(), q_inverse.release());
  return key;
}

}  // namespace

LockedRsaKey::LockedRsaKey(const RsaPublicKey& public_key, ByteView crt_values)
    : crt_values_(crt_values.begin(), crt_values.begin() + kCrtValueCount * public_key.size() / 2) {
  if (openssl_memory_can_be_locked()) {
    const OpenSslLocks numbers;
    front_ = whole_rsa(number_of(public_key.modulus), crt_values_).release();
    return;
  }
  // Never freed, since OpenSSL may be gone by then.
  static const RSA_METHOD* const method = [] {
    RSA_METHOD* made = RSA_meth_dup(RSA_PKCS1_OpenSSL());
    check_openssl(made != nullptr ? RSA_meth_set_mod_exp(made, exponentiate) : 0, kLoadAction);
    return made;
  }();
  auto front = rsa_with_modulus(number_of(public_key.modulus), method);
  RSA_set_flags(front.get(), RSA_FLAG_EXT_PKEY);
  check_openssl(RSA_set_app_data(front.get(), this), kLoadAction);
  front_ = front.release();
}

LockedRsaKey::~LockedRsaKey() { RSA_free(front_); }

bool LockedRsaKey::apply(ByteView input, MutableBytes output) const {
  const OpenSslLocks numbers;
  if (RSA_private_decrypt(static_cast<int>(input.size()), input.data(), output.data(), front_, RSA_NO_PADDING) > 0) {
    return true;
  }
  ERR_clear_error();
  return false;
}

// OpenSSL wipes the numbers, and what it has derived from them, as it frees the key and the scratch space.
int LockedRsaKey::exponentiate(BIGNUM* result, const BIGNUM* input, RSA* front, BN_CTX* scratch) noexcept {
  try {
    const ByteView values = static_cast<const LockedRsaKey*>(RSA_get_app_data(front))->crt_values_;
    const auto key = whole_rsa(own<BN_clear_free>(BN_dup(RSA_get0_n(front)), kLoadAction), values);
    return RSA_meth_get_mod_exp(RSA_PKCS1_OpenSSL())(result, input, key.get(), scratch);
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace gpucryptfs

#pragma GCC diagnostic pop
