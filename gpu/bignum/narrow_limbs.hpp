// Unsigned numbers as limbs of fewer than 32 bits, spread over a team: conversions, addition and subtraction.
#pragma once

#include "gpu/bignum/team.hpp"

namespace gpucryptfs::bignum {

// Each lane holds `Limbs` consecutive limbs. The whole warp makes each call together, and nothing that is done
// depends on a number's value.
//
// A number is *exact* if every limb is below 2^LimbBits. It is *loose* if a lane's second limb may be up to 2^10 more,
// which spares a multiplication the carry across the team. Arguments may be loose, and results are exact.
template <unsigned Lanes, unsigned Limbs, unsigned LimbBits>
struct NarrowLimbs {
  static_assert(Limbs >= 3 && LimbBits >= 22 && LimbBits <= 26);

  using Lane = Team<Lanes>;
  static constexpr unsigned kLanes = Lanes;
  static constexpr unsigned kLaneBits = Limbs * LimbBits;
  static constexpr unsigned kPackedWords = (kLaneBits + 31) / 32;
  static constexpr uint32_t kLimbMask = (1U << LimbBits) - 1;

  // One lane's share.
  struct Number {
    uint32_t limbs[Limbs];
  };
  // The same with no unused bits.
  struct Packed {
    uint32_t words[kPackedWords];
  };
  struct Difference {
    Number value;  // Wraps round if negative.
    Mask negative;
  };

  static GPUCRYPTFS_DEVICE Number power_of_two(unsigned exponent) {
    Number result;
#pragma unroll
    for (unsigned i = 0; i < Limbs; ++i) {
      result.limbs[i] = Lane::rank() * Limbs + i == exponent / LimbBits ? 1U << exponent % LimbBits : 0;
    }
    return result;
  }

  static GPUCRYPTFS_DEVICE Number select(Mask mask, const Number& if_true, const Number& if_false) {
    Number result;
#pragma unroll
    for (unsigned i = 0; i < Limbs; ++i) result.limbs[i] = choose(mask, if_true.limbs[i], if_false.limbs[i]);
    return result;
  }

  // The sum must fit.
  static GPUCRYPTFS_DEVICE Number add(const Number& left, const Number& right) {
    return add_with_carry(exact(left), exact(right), 0).value;
  }

  static GPUCRYPTFS_DEVICE Difference subtract(const Number& left, const Number& right) {
    Number complement = exact(right);
#pragma unroll
    for (uint32_t& limb : complement.limbs) limb ^= kLimbMask;
    const Sum sum = add_with_carry(exact(left), complement, 1);
    return {sum.value, ~mask_from_bit(sum.carry)};
  }

  static GPUCRYPTFS_DEVICE Packed pack(const Number& number) {
    const Number source = exact(number);
    Packed packed{};
#pragma unroll
    for (unsigned i = 0; i < Limbs; ++i) {
      const unsigned word = i * LimbBits / 32;
      const unsigned shift = i * LimbBits % 32;
      packed.words[word] |= source.limbs[i] << shift;
      if (shift + LimbBits > 32) packed.words[word + 1] |= source.limbs[i] >> (32 - shift);
    }
    return packed;
  }

  static GPUCRYPTFS_DEVICE Number unpack(const Packed& packed) {
    Number number;
#pragma unroll
    for (unsigned i = 0; i < Limbs; ++i) {
      const unsigned word = i * LimbBits / 32;
      const uint32_t next = word + 1 < kPackedWords ? packed.words[word + 1] : 0;
      number.limbs[i] = lanes::funnel_right(packed.words[word], next, i * LimbBits) & kLimbMask;
    }
    return number;
  }

  // From `size` big-endian bytes. Their address and their number are multiples of 4.
  static GPUCRYPTFS_DEVICE Number load(const uint8_t* bytes, unsigned size) {
    const auto* words = reinterpret_cast<const uint32_t*>(bytes);
    const unsigned first_bit = Lane::rank() * kLaneBits;
    const int lowest = static_cast<int>(size / 4 - 1 - first_bit / 32);
    const auto word = [&](int i) { return i <= lowest ? lanes::swap_bytes(words[ptrdiff_t{lowest} - i]) : 0; };
    Packed packed;
#pragma unroll
    for (unsigned i = 0; i < kPackedWords; ++i) {
      packed.words[i] = lanes::funnel_right(word(i), word(i + 1), first_bit);
    }
    return unpack(packed);
  }

  // The reverse. A team that has nothing to store takes part with a size of 0.
  static GPUCRYPTFS_DEVICE void store(uint8_t* bytes, unsigned size, const Number& number) {
    // A lane writes the words that start among its bits, so it needs up to 31 bits of the lane above.
    const Packed packed = pack(number);
    const uint64_t above = uint64_t{Lane::from_above(packed.words[0])} << kLaneBits % 32;
    uint32_t bits[kPackedWords + 1] = {};
#pragma unroll
    for (unsigned i = 0; i < kPackedWords; ++i) bits[i] = packed.words[i];
    bits[kLaneBits / 32] |= static_cast<uint32_t>(above);
    if constexpr (kLaneBits % 32 != 0) bits[kPackedWords] = static_cast<uint32_t>(above >> 32);

    auto* words = reinterpret_cast<uint32_t*>(bytes);
    const unsigned first_word = (Lane::rank() * kLaneBits + 31) / 32;
    const unsigned skipped = first_word * 32 - Lane::rank() * kLaneBits;
#pragma unroll
    for (unsigned i = 0; i < kPackedWords; ++i) {
      if (skipped + 32 * i < kLaneBits && first_word + i < size / 4) {
        words[size / 4 - 1 - first_word - i] = lanes::swap_bytes(lanes::funnel_right(bits[i], bits[i + 1], skipped));
      }
    }
  }

 private:
  struct Sum {
    Number value;
    uint32_t carry;
  };

  static GPUCRYPTFS_DEVICE Number exact(const Number& number) { return add_with_carry(number, {}, 0).value; }

  // Both are exact, or one is loose and the other zero. Either way a lane makes a carry of 1 at most, and then is not
  // left with all ones.
  static GPUCRYPTFS_DEVICE Sum add_with_carry(const Number& left, const Number& right, uint32_t carry_in) {
    Number sum;
#pragma unroll
    for (unsigned i = 0; i < Limbs; ++i) sum.limbs[i] = left.limbs[i] + right.limbs[i];
    const uint32_t made = ripple(sum, 0);
    uint32_t common_bits = kLimbMask;
#pragma unroll
    for (const uint32_t limb : sum.limbs) common_bits &= limb;
    const auto carries = Lane::carries(made != 0, common_bits == kLimbMask, carry_in);
    ripple(sum, carries.into_lane);
    return {sum, carries.out_of_team};
  }

  // Carries through this lane's limbs, and returns what leaves the last.
  static GPUCRYPTFS_DEVICE uint32_t ripple(Number& number, uint32_t carry) {
#pragma unroll
    for (uint32_t& limb : number.limbs) {
      carry += limb;
      limb = carry & kLimbMask;
      carry >>= LimbBits;
    }
    return carry;
  }
};

}  // namespace gpucryptfs::bignum
