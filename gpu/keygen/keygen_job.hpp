// One step of key generation, as its kernels see it.
#pragma once

#include <cstdint>

namespace gpucryptfs {

inline constexpr unsigned kKeygenBlockSize = 128;
// The first 10,000 primes, less 2.
inline constexpr unsigned kSievePrimes = 9999;

// Each gives one verdict an item. A key lies in a page of kPageDataSize bytes, as rsa_key.hpp has it.
enum class KeygenStep : uint8_t {
  sieve,   // For each candidate: shapes its random bytes, and applies every condition but Miller-Rabin.
  test,    // For each offset: one round of Miller-Rabin on the number there.
  derive,  // For each key: the modulus and both exponents, and the conditions on the pair of primes.
  invert,  // For each key: 1/q mod p.
  check,   // For each prime of each key: decrypts a known message.
};

// All of it is in the GPU's memory, at multiples of 4. Numbers are big-endian.
struct KeygenJob {
  KeygenStep step = KeygenStep::sieve;
  uint32_t count = 0;
  uint32_t prime_size = 0;
  uint8_t* numbers = nullptr;   // Candidates one after another, or pages.
  uint8_t* verdicts = nullptr;  // A byte an item: 1 to go on, 0 to reject.

  const uint32_t* small_primes = nullptr;  // sieve
  const uint32_t* offsets = nullptr;       // test: into `numbers`.
  const uint8_t* bases = nullptr;          // test: 2 * prime_size random bytes an item.
  uint8_t* moduli = nullptr;               // derive
  const uint8_t* messages = nullptr;       // check: for each key a message, then its ciphertext.
  uint32_t* tables = nullptr;              // test, invert, check: scratch for whole blocks. Left holding secrets.
};

}  // namespace gpucryptfs
