// Arithmetic modulo one prime of a residue number system, without division and without branches on values.
#pragma once

#include "gpu/bignum/team.hpp"

namespace gpucryptfs::bignum {

// The prime is 2^32 - deficit, and the deficit is below 2^16. Operands and results are below the prime.
struct Channel {
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t prime() const { return 0 - deficit; }

  // Of any value. The first fold leaves an upper half of at most `deficit`, so the second leaves at most
  // deficit^2 + 2^32 - 1, which is below twice the prime.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t reduce(uint64_t value) const { return settle(fold(fold(value)) - prime()); }
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t reduce(uint32_t high, uint32_t low) const {
    return reduce(uint64_t{high} << 32 | low);
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t add(uint32_t left, uint32_t right) const {
    return settle(uint64_t{left} + right - prime());
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t subtract(uint32_t left, uint32_t right) const {
    return settle(uint64_t{left} - right);
  }
  // Of any two words.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t multiply(uint32_t left, uint32_t right) const {
    return reduce(lanes::multiply_wide(left, right));
  }

  // By Fermat's little theorem. Zero gives zero.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t invert(uint32_t value) const {
    uint32_t result = 1;
#pragma unroll 1
    for (unsigned bit = 32; bit-- > 0;) {
      const uint32_t factor = choose(mask_from_bit((prime() - 2) >> bit & 1), value, 1);
      result = multiply(multiply(result, result), factor);
    }
    return result;
  }

  // 2^64 value / prime, less than 5 too low: the series value (2^32 + deficit + deficit^2 / 2^32 + ...).
  [[nodiscard]] GPUCRYPTFS_DEVICE uint64_t fraction(uint32_t value) const {
    const uint64_t second = lanes::multiply_wide(value, deficit);
    const uint64_t third = second * deficit >> 32;
    return (uint64_t{value} << 32) + second + third + (third * deficit >> 32);
  }

  uint32_t deficit;

 private:
  [[nodiscard]] GPUCRYPTFS_DEVICE uint64_t fold(uint64_t value) const {
    return lanes::multiply_wide(static_cast<uint32_t>(value >> 32), deficit) + static_cast<uint32_t>(value);
  }

  // From a difference that lies between -prime and prime.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t settle(uint64_t difference) const {
    return static_cast<uint32_t>(difference) + (prime() & mask_from_bit(static_cast<uint32_t>(difference >> 63)));
  }
};

}  // namespace gpucryptfs::bignum
