#include "crypto/locked_rsa_key.hpp"

#include <gtest/gtest.h>

#include "crypto/openssl_key.hpp"

namespace gpucryptfs {
namespace {

// A right result shows no trace of the blinding, but a wrong one depends on it.
TEST(LockedRsaKey, BlindsEachOperationAfresh) {
  const OpenSslKey made(EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", size_t{1024}));
  const RsaPublicKey public_key = public_key_of(made);
  SecretBytes crt_values = crt_values_of(made);
  const auto gives_one_result = [&] {
    const LockedRsaKey key(public_key, crt_values);
    const Bytes input(public_key.size(), 7);
    Bytes first(input.size());
    Bytes second(input.size());
    EXPECT_TRUE(key.apply(input, first) && key.apply(input, second));
    return first == second;
  };
  EXPECT_TRUE(gives_one_result());
  crt_values.back() ^= 1U;
  EXPECT_FALSE(gives_one_result());
}

}  // namespace
}  // namespace gpucryptfs
