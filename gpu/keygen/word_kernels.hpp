// The steps of key generation that need no more than one word at a time, and so serve every size of key.
//
// A candidate leaves at the first condition that it fails. One that is kept has passed them all, by the same
// instructions and addresses as any other, and the candidates are independent, so those that leave tell nothing of it.
#pragma once

#include "gpu/bignum/rsa_kernels.hpp"
#include "gpu/keygen/keygen_job.hpp"

namespace gpucryptfs::bignum {

// A big-endian number, by words from the lowest.
struct Words {
  GPUCRYPTFS_DEVICE Words(uint8_t* bytes, unsigned size)
      : stored(reinterpret_cast<uint32_t*>(bytes)), count(size / 4) {}

  GPUCRYPTFS_DEVICE uint32_t operator[](unsigned index) const { return lanes::swap_bytes(stored[count - 1 - index]); }
  GPUCRYPTFS_DEVICE void set(unsigned index, uint32_t word) const {
    stored[count - 1 - index] = lanes::swap_bytes(word);
  }
  // Of one less than this, which is odd.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t less_one(unsigned index) const {
    return (*this)[index] - (index == 0 ? 1 : 0);
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE uint64_t top() const {
    return uint64_t{(*this)[count - 1]} << 32 | (*this)[count - 2];
  }

  uint32_t* stored;
  unsigned count;
};

// Divides by an odd word from the low end, which takes multiplications only. The quotient is right if the division
// is exact.
class ExactDivision {
 public:
  // An odd number is its own inverse to 3 bits, and each of Newton's steps doubles that.
  explicit GPUCRYPTFS_DEVICE ExactDivision(uint32_t divisor) : divisor_(divisor), inverse_(divisor) {
    for (unsigned step = 0; step < 4; ++step) inverse_ *= 2 - divisor * inverse_;
  }

  // Takes the next word of the dividend, and gives that of the quotient. What is owed stays at most the divisor.
  GPUCRYPTFS_DEVICE uint32_t next(uint32_t word) {
    const uint64_t difference = uint64_t{word} - owed_;
    const uint32_t quotient = static_cast<uint32_t>(difference) * inverse_;
    owed_ = static_cast<uint32_t>((lanes::multiply_wide(quotient, divisor_) >> 32) - (difference >> 32));
    return quotient;
  }

  // Whether the divisor, which is below 2^31, divides the words so far.
  [[nodiscard]] GPUCRYPTFS_DEVICE bool is_exact() const {
    return (mask_if_equal(owed_, 0) | mask_if_equal(owed_, divisor_)) != 0;
  }

 private:
  uint32_t divisor_;
  uint32_t inverse_;
  uint32_t owed_ = 0;
};

// Of a number below 2^48. Modulo e, 2^16 is -1.
GPUCRYPTFS_DEVICE uint32_t modulo_e(uint64_t number) {
  const auto digit = [&](unsigned index) { return static_cast<uint32_t>(number >> 16 * index) & 0xffff; };
  uint32_t rest = digit(0) + digit(2) + kRsaPublicExponent - digit(1);
  for (unsigned pass = 0; pass < 2; ++pass) {
    rest = choose(mask_from_bit((rest - kRsaPublicExponent) >> 31), rest, rest - kRsaPublicExponent);
  }
  return rest;
}

GPUCRYPTFS_DEVICE uint32_t less_one_modulo_e(const Words& number) {
  uint64_t sum = 0;
  for (unsigned i = 0; i < number.count; ++i) sum += number.less_one(i);
  return modulo_e(sum);
}

// A warp for each candidate, and a lane for each small prime.
struct Sieve {
  static constexpr unsigned kThreadsPerItem = lanes::kWarpSize;

  static GPUCRYPTFS_DEVICE void run(const KeygenJob& job) {
    const Assignment<kThreadsPerItem> self(job.count);
    if (self.warp_is_idle) return;
    uint8_t* bytes = job.numbers + self.item * job.prime_size;
    if (lanes::lane_index() == 0) {
      // FIPS 186-5 lets a prime's remainder modulo 8 be chosen. At 3 or 7, Miller-Rabin is one power.
      bytes[0] |= 0x80;
      bytes[job.prime_size - 1] |= 3;
    }
    lanes::sync_warp();
    const bool kept = survives({bytes, job.prime_size}, job.small_primes);
    if (lanes::lane_index() == 0) job.verdicts[self.item] = kept ? 1 : 0;
  }

 private:
  // The first 64 bits of the square root of 2. Above it, the product of two primes has all its bits.
  static constexpr uint64_t kRootOfTwo = 0xb504f333f9de6484;

  static GPUCRYPTFS_DEVICE bool survives(const Words& candidate, const uint32_t* small_primes) {
    if (candidate.top() <= kRootOfTwo) return false;
#pragma unroll 1
    for (unsigned first = 0; first < kSievePrimes; first += lanes::kWarpSize) {
      ExactDivision division(small_primes[(first + lanes::lane_index()) % kSievePrimes]);
#pragma unroll 4
      for (unsigned i = 0; i < candidate.count; ++i) division.next(candidate[i]);
      if (lanes::any(division.is_exact())) return false;
    }
    return less_one_modulo_e(candidate) != 0;  // e is prime, so it is then coprime to p - 1.
  }
};

// A thread for each key.
struct Derive {
  static constexpr unsigned kThreadsPerItem = 1;

  static GPUCRYPTFS_DEVICE void run(const KeygenJob& job) {
    const Assignment<kThreadsPerItem> self(job.count);
    if (!self.stores) return;
    const unsigned modulus_size = 2 * job.prime_size;
    const auto value = [&](CrtValue which) {
      return Words(job.numbers + self.item * kPageDataSize + offset_of(which, modulus_size), job.prime_size);
    };
    const Side p{value(CrtValue::p), value(CrtValue::exponent_p)};
    const Side q{value(CrtValue::q), value(CrtValue::exponent_q)};
    multiply(p.prime, q.prime, {job.moduli + self.item * modulus_size, modulus_size});
    invert_e(p);
    invert_e(q);
    job.verdicts[self.item] = are_far_apart(p.prime, q.prime) & exponent_is_large(p, q) & 1;
  }

 private:
  struct Side {
    Words prime;
    Words exponent;
  };

  // Column by column. The two halves of the products are summed apart, so neither sum overflows.
  static GPUCRYPTFS_DEVICE void multiply(const Words& left, const Words& right, const Words& product) {
    uint64_t low = 0;
#pragma unroll 1
    for (unsigned column = 0; column < product.count; ++column) {
      uint64_t high = 0;
      for (unsigned i = column < right.count ? 0 : column - right.count + 1; i <= column && i < left.count; ++i) {
        const uint64_t term = lanes::multiply_wide(left[i], right[column - i]);
        low += static_cast<uint32_t>(term);
        high += term >> 32;
      }
      product.set(column, static_cast<uint32_t>(low));
      low = (low >> 32) + high;
    }
  }

  // Arazi's formula: with f = p - 1, 1/e mod f is (1 + f * (-1/f mod e)) / e. So the only inverse is of one word, and
  // that is its power e - 2, which is sixteen ones.
  static GPUCRYPTFS_DEVICE void invert_e(const Side& side) {
    const uint32_t rest = less_one_modulo_e(side.prime);
    uint32_t inverse = rest;
#pragma unroll 1
    for (unsigned bit = 1; bit < kPublicSquarings; ++bit) {
      inverse = modulo_e(lanes::multiply_wide(modulo_e(lanes::multiply_wide(inverse, inverse)), rest));
    }
    ExactDivision division(kRsaPublicExponent);
    uint64_t sum = 1;
#pragma unroll 1
    for (unsigned i = 0; i < side.prime.count; ++i) {
      sum += lanes::multiply_wide(side.prime.less_one(i), kRsaPublicExponent - inverse);
      side.exponent.set(i, division.next(static_cast<uint32_t>(sum)));
      sum >>= 32;
    }
  }

  static GPUCRYPTFS_DEVICE Mask mask_unless_zero(uint64_t number) {
    return mask_from_bit(static_cast<uint32_t>((number | (0 - number)) >> 63));
  }

  // For primes of k bits, |p - q| > 2^(k-64), where the standard asks for 2^(k-100).
  static GPUCRYPTFS_DEVICE Mask are_far_apart(const Words& p, const Words& q) {
    const uint64_t gap = p.top() - q.top();
    return mask_unless_zero(gap) & mask_unless_zero(gap - 1) & mask_unless_zero(gap + 1);
  }

  // That d > 2^k, with no need of d. Were it not, it would be below 2(p - 1), and so be d mod p-1 with p - 1 added
  // once or not at all, and the same for q.
  static GPUCRYPTFS_DEVICE Mask exponent_is_large(const Side& p, const Side& q) {
    Mask large = mask_from_bit(1);
#pragma unroll 1
    for (unsigned choice = 0; choice < 4; ++choice) {
      int64_t difference = 0;
      uint64_t differing = 0;
#pragma unroll 1
      for (unsigned i = 0; i < p.prime.count; ++i) {
        difference += int64_t{p.exponent[i]} + ((choice & 1) != 0 ? p.prime.less_one(i) : 0);
        difference -= int64_t{q.exponent[i]} + ((choice & 2) != 0 ? q.prime.less_one(i) : 0);
        differing |= static_cast<uint32_t>(difference);
        difference >>= 32;
      }
      large &= mask_unless_zero(differing | static_cast<uint64_t>(difference));
    }
    return large;
  }
};

}  // namespace gpucryptfs::bignum
