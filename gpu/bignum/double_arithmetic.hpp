// Montgomery multiplication on the double-precision units. A product of two narrow limbs, and a sum of many, is exact
// in a double, so one fused multiply-add does the work of a product and its carries. The method is that of Dong,
// Zheng, Pan, Lin, Jing and Zhao, "Utilizing the Double-Precision Floating-Point Computing Power of GPUs for RSA
// Acceleration", with these changes:
//
// - Sums are kept subnormal, where a double's bit pattern is the integer itself, so the inner loop converts nothing.
// - A sum is split whenever it moves down a lane, so the width of a limb depends on the limbs in a lane, not on all.
// - Carries stop after a fixed number of steps.
// - A square leaves out the products that would be made twice.
#pragma once

#include "gpu/bignum/montgomery.hpp"
#include "gpu/bignum/subnormal_sums.hpp"

namespace gpucryptfs::bignum {

template <unsigned Bits, unsigned Lanes, unsigned LimbBits>
class NarrowDoubleProduct : public MontgomeryLimbs<Bits, Lanes, LimbBits> {
  using Base = MontgomeryLimbs<Bits, Lanes, LimbBits>;
  using Lane = Team<Lanes>;

 public:
  using Base::kLimbs;
  using Number = typename Base::Number;

 protected:
  // A quotient is kept at the top of its word, where it needs no mask. The modulus's factors are scaled down to match.
  static constexpr unsigned kQuotientShift = 32 - LimbBits;

  // On its way through a lane a sum starts as one limb, and gains 2 * kLimbs products of loose limbs (in a square some
  // count twice, and as many are left out) and one carry, which is below 2^(53 - LimbBits).
  static constexpr uint64_t kLargestLimb = (1U << LimbBits) + (1U << 10);
  static_assert(2 * kLimbs * kLargestLimb * kLargestLimb + (uint64_t{1} << 32) < uint64_t{1} << 53);

  struct Factors {
    Factor limbs[kLimbs];
  };

  template <unsigned Shift = kQuotientShift>
  static GPUCRYPTFS_DEVICE Factors factors_of(const Number& number) {
    Factors factors;
#pragma unroll
    for (unsigned i = 0; i < kLimbs; ++i) factors.limbs[i] = make_factor<Shift>(number.limbs[i]);
    return factors;
  }

  // One row for each limb of `right`: add that limb times `left`, add the multiple of the modulus that clears the
  // lowest limb, and move everything down a limb. Within a lane nothing moves: in row i, column j is
  // sums[(i + j) % kLimbs].
  template <bool Squaring>
  static GPUCRYPTFS_DEVICE Number product(const Number& left, const Number& right, const Factors& modulus,
                                          uint32_t negated_inverse) {
    const Factors factors = factors_of<0>(left);
    uint64_t sums[kLimbs] = {};
    uint32_t next_limb = Lane::from(0, right.limbs[0]);  // Fetched a row ahead, to hide the shuffle.
#pragma unroll 1
    for (unsigned source = 0; source < Base::kUsedLanes; ++source) {
#pragma unroll
      for (unsigned i = 0; i < kLimbs; ++i) {
        const uint32_t limb = next_limb;
        next_limb = Lane::from(source + (i + 1) / kLimbs, right.limbs[(i + 1) % kLimbs]);
        // In a square, what this lane would make for j < i, the source lane makes in one of its rows, doubled.
#pragma unroll
        for (unsigned j = Squaring ? i : 0; j < kLimbs; ++j) {
          uint64_t& sum = sums[(i + j) % kLimbs];
          sum = multiply_add(factors.limbs[j], Squaring && j > i ? 2 * limb : limb, sum);
        }
        const uint32_t quotient = Lane::from(0, static_cast<uint32_t>(sums[i]) * (negated_inverse << kQuotientShift));
#pragma unroll
        for (unsigned j = 0; j < kLimbs; ++j) {
          uint64_t& sum = sums[(i + j) % kLimbs];
          sum = multiply_add(modulus.limbs[j], quotient, sum);
        }
        // The highest lane receives the limb that rank 0 has just cleared.
        sums[(i + 1) % kLimbs] = shift_add<LimbBits>(sums[i], sums[(i + 1) % kLimbs]);
        sums[i] = Lane::from_above(static_cast<uint32_t>(sums[i]) & Base::kLimbMask);
      }
    }
    return loose_limbs(sums);
  }

 private:
  // A lane's carry is below 2^(53 - LimbBits). It goes into the first limb above, which leaves at most
  // 2^(53 - 2 * LimbBits) <= 2^9 for the second. The result fits the team, so rank 0 receives zero.
  static GPUCRYPTFS_DEVICE Number loose_limbs(const uint64_t (&sums)[kLimbs]) {
    Number result;
    uint32_t carry = 0;
#pragma unroll
    for (unsigned i = 0; i < kLimbs; ++i) {
      const uint64_t sum = sums[i] + carry;
      result.limbs[i] = static_cast<uint32_t>(sum) & Base::kLimbMask;
      carry = static_cast<uint32_t>(sum >> LimbBits);
    }
    const uint32_t first = result.limbs[0] + Lane::from_below(carry);
    result.limbs[0] = first & Base::kLimbMask;
    result.limbs[1] += first >> LimbBits;
    return result;
  }
};

template <unsigned Bits, unsigned Lanes, unsigned LimbBits>
using DoubleArithmetic = Montgomery<NarrowDoubleProduct<Bits, Lanes, LimbBits>>;

}  // namespace gpucryptfs::bignum
