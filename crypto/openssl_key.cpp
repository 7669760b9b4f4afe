#include "crypto/openssl_key.hpp"

#include <openssl/core_names.h>
#include <openssl/param_build.h>

#include "crypto/rsa_key.hpp"

namespace gpucryptfs {
namespace {

// In the order of CrtValue.
constexpr std::array<const char*, kCrtValueCount> kCrtNames = {
    OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2, OSSL_PKEY_PARAM_RSA_EXPONENT1,
    OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1};

void export_number(const OpenSslKey& key, const char* name, MutableBytes output) {
  constexpr std::string_view kAction = "cannot read an RSA key";
  BIGNUM* raw = nullptr;
  check_openssl(EVP_PKEY_get_bn_param(key.get(), name, &raw), kAction);
  const OpenSslNumber number(raw);
  check_openssl(BN_bn2binpad(number.get(), output.data(), static_cast<int>(output.size())), kAction);
}

}  // namespace

OpenSslNumber number_of(ByteView big_endian) {
  return own<BN_clear_free>(BN_bin2bn(big_endian.data(), static_cast<int>(big_endian.size()), nullptr),
                            "cannot load a number");
}

OpenSslNumber number_of_word(uint32_t word) {
  std::array<uint8_t, sizeof(word)> big_endian{};
  store_big_endian(big_endian.data(), word);
  return number_of(big_endian);
}

OpenSslKey to_openssl_key(const RsaPublicKey& public_key, ByteView crt_values, ByteView private_exponent) {
  constexpr std::string_view kAction = "cannot load an RSA key";
  const auto builder = own<OSSL_PARAM_BLD_free>(OSSL_PARAM_BLD_new(), kAction);
  std::vector<OpenSslNumber> numbers;  // The builder only points to them.
  const auto add = [&](const char* name, ByteView bytes) {
    // OpenSSL wipes its copies of a secure number.
    BIGNUM* number = numbers.emplace_back(own<BN_clear_free>(BN_secure_new(), kAction)).get();
    check_openssl(BN_bin2bn(bytes.data(), static_cast<int>(bytes.size()), number) != nullptr ? 1 : 0, kAction);
    check_openssl(OSSL_PARAM_BLD_push_BN(builder.get(), name, number), kAction);
  };
  add(OSSL_PKEY_PARAM_RSA_N, public_key.modulus);
  check_openssl(OSSL_PARAM_BLD_push_uint32(builder.get(), OSSL_PKEY_PARAM_RSA_E, kRsaPublicExponent), kAction);
  if (!crt_values.empty()) {
    // OpenSSL insists on d, but uses it only to try again after a wrong CRT result. We want that to fail our check.
    constexpr std::array<uint8_t, 1> kOne{1};
    add(OSSL_PKEY_PARAM_RSA_D, private_exponent.empty() ? ByteView(kOne) : private_exponent);
    const size_t width = public_key.size() / 2;
    for (size_t i = 0; i < kCrtValueCount; ++i) add(kCrtNames[i], crt_values.subspan(i * width, width));
  }
  const auto parameters = own<OSSL_PARAM_free>(OSSL_PARAM_BLD_to_param(builder.get()), kAction);
  const auto context = own<EVP_PKEY_CTX_free>(EVP_PKEY_CTX_new_from_name(nullptr, "RSA", nullptr), kAction);
  check_openssl(EVP_PKEY_fromdata_init(context.get()), kAction);
  EVP_PKEY* key = nullptr;
  const int selection = crt_values.empty() ? EVP_PKEY_PUBLIC_KEY : EVP_PKEY_KEYPAIR;
  check_openssl(EVP_PKEY_fromdata(context.get(), &key, selection, parameters.get()), kAction);
  return OpenSslKey(key);
}

RsaPublicKey public_key_of(const OpenSslKey& key) {
  RsaPublicKey public_key{Bytes(EVP_PKEY_get_size(key.get()))};
  export_number(key, OSSL_PKEY_PARAM_RSA_N, public_key.modulus);
  return public_key;
}

SecretBytes crt_values_of(const OpenSslKey& key) {
  const size_t width = EVP_PKEY_get_size(key.get()) / 2;
  SecretBytes crt_values(kCrtValueCount * width);
  for (size_t i = 0; i < kCrtValueCount; ++i) {
    export_number(key, kCrtNames[i], MutableBytes(crt_values).subspan(i * width, width));
  }
  return crt_values;
}

}  // namespace gpucryptfs
