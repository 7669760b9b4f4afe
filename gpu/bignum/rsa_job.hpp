// A batch as the RSA kernels see it.
#pragma once

#include "crypto/rsa.hpp"

namespace gpucryptfs {

inline constexpr unsigned kRsaBlockSize = 128;

// All of it is in the GPU's memory, at multiples of 4 (the tables, of 16). Sizes are for each item, where the modulus
// has n bytes.
struct RsaJob {
  uint32_t count = 0;
  uint32_t size = 0;  // n
  const uint8_t* modulus = nullptr;
  const uint8_t* radix_squared = nullptr;  // n: modulo the modulus, for the radix in the kernel's traits.
  const uint8_t* inputs = nullptr;         // n
  uint8_t* outputs = nullptr;              // n
  RsaOutcome* outcomes = nullptr;

  // The rest is null for the public operation.
  const uint8_t* crt_values = nullptr;  // The data of a decrypted private page.
  const uint8_t* blinds = nullptr;      // n / 2 fresh random bytes.
  uint8_t* residues = nullptr;          // n: the result modulo p, then modulo q. Left holding secrets.
  uint32_t* tables = nullptr;           // Scratch for whole blocks of the first kernel. Left holding secrets.
};

}  // namespace gpucryptfs
