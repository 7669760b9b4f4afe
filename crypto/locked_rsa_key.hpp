// An RSA private key that stays in locked memory between operations, whoever allocates for OpenSSL.
#pragma once

#include <openssl/types.h>

#include "common/locked_memory.hpp"
#include "crypto/rsa.hpp"

struct rsa_st;

namespace gpucryptfs {

// When the library runs in another program, a key that OpenSSL held would be in that program's core file. Thread-safe.
class LockedRsaKey {
 public:
  // `crt_values` starts with the five numbers of a private page (rsa.hpp).
  LockedRsaKey(const RsaPublicKey& public_key, ByteView crt_values);
  LockedRsaKey(const LockedRsaKey&) = delete;
  LockedRsaKey& operator=(const LockedRsaKey&) = delete;
  ~LockedRsaKey();

  // Blinded, and with no padding. Returns whether it worked.
  [[nodiscard]] bool apply(ByteView input, MutableBytes output) const;

 private:
  static int exponentiate(BIGNUM* result, const BIGNUM* input, rsa_st* front, BN_CTX* scratch) noexcept;

  const LockedBytes crt_values_;
  rsa_st* front_ = nullptr;
};

}  // namespace gpucryptfs
