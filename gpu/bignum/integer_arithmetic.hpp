// Multiplication and shifts with 32-bit limbs, for GPUs whose doubles are slow and for the largest keys.
#pragma once

#include "gpu/bignum/montgomery.hpp"

namespace gpucryptfs::bignum {

// A sum of products, in 96 bits. Each column has its own, so no carry runs along a row.
struct ColumnSum {
  GPUCRYPTFS_DEVICE void add_product(uint32_t left, uint32_t right) {
#ifdef __CUDACC__
    asm("mad.lo.cc.u32 %0, %3, %4, %0; madc.hi.cc.u32 %1, %3, %4, %1; addc.u32 %2, %2, 0;"
        : "+r"(low), "+r"(middle), "+r"(high)
        : "r"(left), "r"(right));
#else
    add(uint64_t{left} * right);
#endif
  }

  GPUCRYPTFS_DEVICE void add(uint64_t value) {
#ifdef __CUDACC__
    asm("add.cc.u32 %0, %0, %3; addc.cc.u32 %1, %1, %4; addc.u32 %2, %2, 0;"
        : "+r"(low), "+r"(middle), "+r"(high)
        : "r"(static_cast<uint32_t>(value)), "r"(static_cast<uint32_t>(value >> 32)));
#else
    const uint64_t sum = (uint64_t{middle} << 32 | low) + value;
    *this = {static_cast<uint32_t>(sum), static_cast<uint32_t>(sum >> 32), high + (sum < value ? 1 : 0)};
#endif
  }

  // What belongs to the next column.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint64_t carry() const { return uint64_t{high} << 32 | middle; }

  uint32_t low = 0;
  uint32_t middle = 0;
  uint32_t high = 0;
};

// The whole warp makes each call together. A shift's distance is public, and the same in all its lanes.
template <unsigned Bits, unsigned Lanes>
class IntegerProduct : public MontgomeryLimbs<Bits, Lanes, 32> {
  using Base = MontgomeryLimbs<Bits, Lanes, 32>;
  using Lane = Team<Lanes>;

 public:
  using Base::kLimbs;
  using Number = typename Base::Number;
  // The bits of a Number.
  static constexpr unsigned kWidth = Lanes * Base::kLaneBits;

  struct WideNumber {
    Number low;
    Number high;
  };

  // NOLINTNEXTLINE(performance-unnecessary-value-param): see GPUCRYPTFS_DEVICE_ROUTINE.
  static GPUCRYPTFS_DEVICE_ROUTINE WideNumber multiply_wide(Number left, Number right) {
    ColumnSum sums[kLimbs];
    Number low{};
#pragma unroll 1
    for (unsigned source = 0; source < Lanes; ++source) {
#pragma unroll
      for (unsigned i = 0; i < kLimbs; ++i) {
        add_row(sums, i, left, Lane::from(source, right.limbs[i]));
        const uint32_t finished = Lane::from(0, sums[i].low);
        if (Lane::rank() == source) low.limbs[i] = finished;
        move_down(sums, i, from_above_or_zero(sums[i].low));
      }
    }
    return {low, number_of(sums)};
  }

  static GPUCRYPTFS_DEVICE Number shift_right(Number number, unsigned distance) {
    const unsigned source = Lane::rank() + distance / Base::kLaneBits;
    if (distance >= Base::kLaneBits) number = take_from(source, number);
#pragma unroll 1
    for (unsigned rest = distance % Base::kLaneBits; rest > 0; rest -= rest < 31 ? rest : 31) {
      const uint32_t above = from_above_or_zero(number.limbs[0]);
#pragma unroll
      for (unsigned i = 0; i < kLimbs; ++i) {
        const uint32_t next = i + 1 < kLimbs ? number.limbs[i + 1] : above;
        number.limbs[i] = lanes::funnel_right(number.limbs[i], next, rest < 31 ? rest : 31);
      }
    }
    return number;
  }

  // Bits that pass kWidth are lost.
  static GPUCRYPTFS_DEVICE Number shift_left(Number number, unsigned distance) {
    const unsigned source = Lane::rank() - distance / Base::kLaneBits;
    if (distance >= Base::kLaneBits) number = take_from(source, number);
#pragma unroll 1
    for (unsigned rest = distance % Base::kLaneBits; rest > 0; rest -= rest < 31 ? rest : 31) {
      const uint32_t below = Lane::from_below(number.limbs[kLimbs - 1]) & mask_from_bit(Lane::rank() != 0);
      number = lane_shifted_left(number, below, rest < 31 ? rest : 31);
    }
    return number;
  }

  static GPUCRYPTFS_DEVICE Mask is_odd(const Number& number) {
    return mask_from_bit(Lane::from(0, number.limbs[0]) & 1);
  }

 protected:
  using Factors = Number;
  static GPUCRYPTFS_DEVICE Factors factors_of(const Number& number) { return number; }

  // The rows are those of double_arithmetic.hpp. A limb has no room to be doubled, so a square doubles the lane's
  // share instead: twice its limbs above i are those of `doubled`, less the bit from limb i, plus the bit that left.
  template <bool Squaring>
  static GPUCRYPTFS_DEVICE Number product(const Number& left, const Number& right, const Number& modulus,
                                          uint32_t negated_inverse) {
    const Number doubled = lane_shifted_left(left, 0, 1);
    const Mask top_bit = mask_from_bit(left.limbs[kLimbs - 1] >> 31);
    ColumnSum sums[kLimbs];
    uint32_t next_limb = Lane::from(0, right.limbs[0]);
#pragma unroll 1
    for (unsigned source = 0; source < Base::kUsedLanes; ++source) {
#pragma unroll
      for (unsigned i = 0; i < kLimbs; ++i) {
        const uint32_t limb = next_limb;
        next_limb = Lane::from(source + (i + 1) / kLimbs, right.limbs[(i + 1) % kLimbs]);
#pragma unroll
        for (unsigned j = Squaring ? i : 0; j < kLimbs; ++j) {
          const uint32_t twice = j == i + 1 ? left.limbs[j] << 1 : doubled.limbs[j];
          sums[(i + j) % kLimbs].add_product(Squaring && j > i ? twice : left.limbs[j], limb);
        }
        add_row(sums, i, modulus, Lane::from(0, sums[i].low * negated_inverse));
        move_down(sums, i, uint64_t{Lane::from_above(sums[i].low)} + (Squaring && i + 1 < kLimbs ? limb & top_bit : 0));
      }
    }
    return number_of(sums);
  }

 private:
  using Sums = ColumnSum[kLimbs];

  static GPUCRYPTFS_DEVICE void add_row(Sums& sums, unsigned row, const Number& number, uint32_t limb) {
#pragma unroll
    for (unsigned j = 0; j < kLimbs; ++j) sums[(row + j) % kLimbs].add_product(number.limbs[j], limb);
  }

  // The row's lowest column leaves, and its place becomes the highest.
  static GPUCRYPTFS_DEVICE void move_down(Sums& sums, unsigned row, uint64_t entering) {
    sums[(row + 1) % kLimbs].add(sums[row].carry());
    sums[row] = {static_cast<uint32_t>(entering), static_cast<uint32_t>(entering >> 32), 0};
  }

  // A column has fewer than 2^7 products, so its carry is below 2^40.
  static GPUCRYPTFS_DEVICE Number number_of(Sums& sums) {
    static_assert(kLimbs < 64);
    Number number;
#pragma unroll
    for (unsigned i = 0; i < kLimbs; ++i) {
      if (i > 0) sums[i].add(sums[i - 1].carry());
      number.limbs[i] = sums[i].low;
    }
    return Base::carry_across(number, sums[kLimbs - 1].carry());
  }

  static GPUCRYPTFS_DEVICE uint32_t from_above_or_zero(uint32_t word) {
    return Lane::from_above(word) & mask_from_bit(Lane::rank() + 1 != Lanes);
  }

  // Zero if `source` lies outside the team.
  static GPUCRYPTFS_DEVICE Number take_from(unsigned source, Number number) {
#pragma unroll
    for (uint32_t& limb : number.limbs) limb = Lane::from(source, limb) & mask_from_bit(source < Lanes);
    return number;
  }

  static GPUCRYPTFS_DEVICE Number lane_shifted_left(const Number& number, uint32_t below, unsigned distance) {
    Number result;
#pragma unroll
    for (unsigned i = 0; i < kLimbs; ++i) {
      result.limbs[i] = lanes::funnel_left(i > 0 ? number.limbs[i - 1] : below, number.limbs[i], distance);
    }
    return result;
  }
};

template <unsigned Bits, unsigned Lanes>
using IntegerArithmetic = Montgomery<IntegerProduct<Bits, Lanes>>;

}  // namespace gpucryptfs::bignum
