#include "common/digest.hpp"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "common/openssl.hpp"

namespace gpucryptfs {
namespace {

// Algorithms are fetched once, since a fetch costs more than hashing a header. Contexts hold keys, so none is kept.

OSSL_PARAM sha256_parameter() {
  return OSSL_PARAM_construct_utf8_string(OSSL_ALG_PARAM_DIGEST, const_cast<char*>("SHA256"), 0);
}

OSSL_PARAM bytes_parameter(const char* name, ByteView bytes) {
  static uint8_t nothing = 0;  // OpenSSL refuses a null pointer, even with no length.
  return OSSL_PARAM_construct_octet_string(name, bytes.empty() ? &nothing : const_cast<uint8_t*>(bytes.data()),
                                           bytes.size());
}

}  // namespace

Digest sha256(std::initializer_list<ByteView> parts) {
  static const auto algorithm = own<EVP_MD_free>(EVP_MD_fetch(nullptr, "SHA256", nullptr), "cannot find SHA-256");
  const auto context = own<EVP_MD_CTX_free>(EVP_MD_CTX_new(), "cannot hash");
  check_openssl(EVP_DigestInit_ex2(context.get(), algorithm.get(), nullptr), "cannot hash");
  for (const ByteView part : parts)
    check_openssl(EVP_DigestUpdate(context.get(), part.data(), part.size()), "cannot hash");
  Digest digest;
  check_openssl(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr), "cannot hash");
  return digest;
}

Digest hmac_sha256(const Key256& key, std::initializer_list<ByteView> parts) {
  static const auto algorithm = own<EVP_MAC_free>(EVP_MAC_fetch(nullptr, "HMAC", nullptr), "cannot find HMAC");
  const auto context = own<EVP_MAC_CTX_free>(EVP_MAC_CTX_new(algorithm.get()), "cannot compute a MAC");
  const std::array parameters{sha256_parameter(), OSSL_PARAM_construct_end()};
  check_openssl(EVP_MAC_init(context.get(), key.data(), Key256::size(), parameters.data()), "cannot compute a MAC");
  for (const ByteView part : parts) {
    check_openssl(EVP_MAC_update(context.get(), part.data(), part.size()), "cannot compute a MAC");
  }
  Digest mac;
  size_t length = 0;
  check_openssl(EVP_MAC_final(context.get(), mac.data(), &length, mac.size()), "cannot compute a MAC");
  return mac;
}

void hkdf_sha256(ByteView input_key, ByteView salt, ByteView info, MutableBytes output) {
  static const auto algorithm = own<EVP_KDF_free>(EVP_KDF_fetch(nullptr, "HKDF", nullptr), "cannot find HKDF");
  const auto context = own<EVP_KDF_CTX_free>(EVP_KDF_CTX_new(algorithm.get()), "cannot derive a key");
  const std::array parameters{sha256_parameter(), bytes_parameter(OSSL_KDF_PARAM_KEY, input_key),
                              bytes_parameter(OSSL_KDF_PARAM_SALT, salt), bytes_parameter(OSSL_KDF_PARAM_INFO, info),
                              OSSL_PARAM_construct_end()};
  check_openssl(EVP_KDF_derive(context.get(), output.data(), output.size(), parameters.data()), "cannot derive a key");
}

Key256 derive_key(ByteView input_key, std::string_view label) {
  Key256 key;
  hkdf_sha256(input_key, {}, bytes_of(label), key);
  return key;
}

}  // namespace gpucryptfs
