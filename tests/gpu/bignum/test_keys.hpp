// RSA keys that cost nothing to make, awkward inputs, and OpenSSL's plain modular power to compare with.
#pragma once

#include "crypto/rsa_key.hpp"

namespace gpucryptfs {

enum class Primes : uint8_t {
  ordinary,
  // One prime is nearly all ones, and the other nearly all zeros and half as large.
  p_larger,
  q_larger,
};

struct TestKey {
  RsaPublicKey public_key;
  Bytes crt_values;

  [[nodiscard]] ByteView value(CrtValue which) const {
    return ByteView(crt_values).subspan(offset_of(which, public_key.size()), public_key.size() / 2);
  }
};

// For 2048, 3072, 4096, 5120 and 8192 bits.
TestKey test_key(size_t bits, Primes primes = Primes::ordinary);
// The SHA-256 of the private power of 2 under the ordinary key, as worked out by Python's `pow`.
Bytes known_digest(size_t bits);

// Big-endian, and `size` bytes wide.
Bytes number(size_t size, ByteView low_bytes);
// Long runs of ones and zeros, which reach carries that uniform numbers never do.
Bytes runs_of_bits(size_t size, uint64_t seed);
// `count` numbers below the modulus, one after another: 0, 1, n-1 and all ones, then runs and uniform ones in turn.
Bytes awkward_inputs(const RsaPublicKey& key, size_t count);

// Raises each input to the public exponent.
Bytes public_powers(const RsaPublicKey& key, ByteView inputs);

}  // namespace gpucryptfs
