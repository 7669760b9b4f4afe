// Arithmetic modulo an odd number m, in constant time, over any representation of large numbers.
//
// An `Arithmetic` spreads a Number over a team of kLanes lanes, and offers:
//
//   kBits, kRadixBits       m has at most kBits bits. Montgomery's radix R is 2^kRadixBits, and at least 16m.
//   load, store             from and to big-endian bytes
//   pack, unpack            to and from kPackedWords words a lane
//   power_of_two, add, subtract, select
//   prepare                 makes a Modulus, whose value() is m
//   multiply, square        Montgomery's: operands below 4m give ab/R mod m, below 2m
//
// The whole warp makes each call together. A modulus that is even or too short gives wrong results, and no worse.
#pragma once

#include "gpu/bignum/team.hpp"

namespace gpucryptfs::bignum {

// A *residue* stands for x as xR mod m, and is below 4m.
template <typename Arithmetic>
class Modular {
 public:
  using Number = typename Arithmetic::Number;
  static constexpr unsigned kSize = Arithmetic::kBits / 8;

  // `modulus` is `size` big-endian bytes, which must outlive this. It has exactly `bits` bits, and that is public.
  GPUCRYPTFS_DEVICE Modular(const uint8_t* modulus, unsigned size, unsigned bits)
      : modulus_(Arithmetic::prepare(modulus, size)), bits_(bits) {}
  explicit GPUCRYPTFS_DEVICE Modular(const uint8_t* modulus, unsigned size = kSize)
      : Modular(modulus, size, 8 * size) {}

  [[nodiscard]] GPUCRYPTFS_DEVICE const auto& prepared() const { return modulus_; }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number modulus() const { return modulus_.value(); }

  [[nodiscard]] GPUCRYPTFS_DEVICE Number multiply(const Number& left, const Number& right) const {
    return Arithmetic::multiply(left, right, modulus_);
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number square(const Number& number, unsigned times) const {
    return Arithmetic::square(number, times, modulus_);
  }

  // From below 2m to below m.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number reduce(const Number& number) const {
    const auto difference = Arithmetic::subtract(number, modulus());
    return Arithmetic::select(difference.negative, number, difference.value);
  }

  // R^2 mod m, below 4m. Multiplying by it turns a number into its residue.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number radix_squared() const {
    // Doubling leads to the residue of 2, and squaring and doubling from there to that of 2^kRadixBits.
    Number power = Arithmetic::power_of_two(bits_ - 1);
#pragma unroll 1
    for (unsigned exponent = bits_ - 1; exponent <= Arithmetic::kRadixBits; ++exponent) {
      power = reduce(Arithmetic::add(power, power));
    }
    constexpr unsigned kTopBit = std::bit_floor(Arithmetic::kRadixBits);
#pragma unroll 1
    for (unsigned bit = kTopBit / 2; bit != 0; bit /= 2) {
      power = square(power, 1);
      if ((Arithmetic::kRadixBits & bit) != 0) power = Arithmetic::add(power, power);
    }
    return power;
  }

  // A number below 4m that is congruent to big-endian bytes, twice as many as m fills.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number load_wide(const uint8_t* bytes, const Number& radix_squared) const {
    const Number shift = multiply(Arithmetic::power_of_two(bits_), radix_squared);
    const Number high = multiply(shift, Arithmetic::load(bytes, bits_ / 8));
    return Arithmetic::add(high, Arithmetic::load(bytes + bits_ / 8, bits_ / 8));
  }

  // The number below m that a residue stands for.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number value_of(const Number& residue) const {
    return reduce(multiply(residue, Arithmetic::power_of_two(0)));
  }

 private:
  typename Arithmetic::Modulus modulus_;
  unsigned bits_;
};

// Numbers that a team keeps in global memory. A warp's words are interleaved, so that each access is one whole line.
template <typename Arithmetic, unsigned Entries>
class NumberTable {
 public:
  using Number = typename Arithmetic::Number;
  static constexpr unsigned kWordsPerThread = Entries * Arithmetic::kPackedWords;

  // `memory` has kWordsPerThread words for each thread of the grid, of which this is number `thread`.
  GPUCRYPTFS_DEVICE NumberTable(uint32_t* memory, size_t thread)
      : words_(memory + (thread - lanes::lane_index()) * kWordsPerThread + lanes::lane_index()) {}

  GPUCRYPTFS_DEVICE void put(unsigned entry, const Number& number) const {
    const Packed packed = Arithmetic::pack(number);
#pragma unroll
    for (unsigned i = 0; i < Arithmetic::kPackedWords; ++i) word(entry, i) = packed.words[i];
  }

  // `entry` is public.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number get(unsigned entry) const {
    Packed packed;
#pragma unroll
    for (unsigned i = 0; i < Arithmetic::kPackedWords; ++i) packed.words[i] = word(entry, i);
    return Arithmetic::unpack(packed);
  }

  // Reads all of the first `count` entries, whichever is wanted.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number get_secretly(unsigned wanted, unsigned count) const {
    Packed packed{};
#pragma unroll 4
    for (unsigned entry = 0; entry < count; ++entry) {
      const Mask mask = mask_if_equal(entry, wanted);
#pragma unroll
      for (unsigned i = 0; i < Arithmetic::kPackedWords; ++i) packed.words[i] |= word(entry, i) & mask;
    }
    return Arithmetic::unpack(packed);
  }

 private:
  using Packed = typename Arithmetic::Packed;

  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t& word(unsigned entry, unsigned index) const {
    return words_[(entry * Arithmetic::kPackedWords + index) * lanes::kWarpSize];
  }

  uint32_t* words_;
};

// A secret exponent, as big-endian bytes.
struct Exponent {
  const uint8_t* bytes;
  unsigned size;
  uint8_t last_byte_mask = 0xff;

  // Up to 8 bits from bit `first` upward. The position is public.
  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned bits(unsigned first, unsigned count) const {
    return (byte(first / 8 + 1) << 8 | byte(first / 8)) >> first % 8 & ((1U << count) - 1);
  }

 private:
  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned byte(unsigned index) const {
    return index < size ? bytes[size - 1 - index] & (index == 0 ? last_byte_mask : 0xff) : 0;
  }
};

// Raises a residue to a power, by fixed windows. The table's entry 0 must hold the residue of 1, and the rest of its
// first 2^WindowBits entries are overwritten.
template <unsigned WindowBits, typename Reducer, typename Table>
GPUCRYPTFS_DEVICE auto power(const Reducer& modular, const typename Reducer::Number& base, const Exponent& exponent,
                             const Table& table) {
  constexpr unsigned kEntries = 1U << WindowBits;
  auto result = base;
#pragma unroll 1
  for (unsigned entry = 1; entry < kEntries; ++entry) {
    if (entry > 1) result = modular.multiply(result, table.get(1));
    table.put(entry, result);
  }
  const unsigned windows = (8 * exponent.size + WindowBits - 1) / WindowBits;
  result = table.get_secretly(exponent.bits((windows - 1) * WindowBits, WindowBits), kEntries);
#pragma unroll 1
  for (unsigned window = windows - 1; window-- > 0;) {
    result = modular.square(result, WindowBits);
    result = modular.multiply(result, table.get_secretly(exponent.bits(window * WindowBits, WindowBits), kEntries));
  }
  return result;
}

}  // namespace gpucryptfs::bignum
