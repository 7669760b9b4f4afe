// The Miller-Rabin test of FIPS 186-5, B.3.1, in constant time, over any arithmetic that modular.hpp accepts.
#pragma once

#include "gpu/bignum/modular.hpp"

namespace gpucryptfs::bignum {

// Of numbers, not of what they stand for.
template <typename Arithmetic>
GPUCRYPTFS_DEVICE Mask are_equal(const typename Arithmetic::Number& left, const typename Arithmetic::Number& right) {
  return ~(Arithmetic::subtract(left, right).negative | Arithmetic::subtract(right, left).negative);
}

// With w - 1 = 2^a m and m odd, the standard takes b^m and squares it up to a times. Since a is secret, this works
// out b^(w-1) from its top bit down instead: the last a + 1 values on the way are the standard's.
//
// The last `StepBytes` bytes of the exponent go bit by bit, at about twice the cost, and a must be below their number
// of bits. By default that is all of them, so any odd w will do.
template <typename Arithmetic, unsigned WindowBits, unsigned StepBytes = Arithmetic::kBits / 8>
struct MillerRabin {
  using Number = typename Arithmetic::Number;
  static constexpr unsigned kSize = Arithmetic::kBits / 8;
  static_assert(StepBytes >= 1 && StepBytes <= kSize);
  // A base is twice as wide as w, and is reduced, since drawing until one is below w would tell something of w.
  static constexpr unsigned kBaseSize = 2 * kSize;
  // One more entry holds what must outlast a multiplication, which would otherwise be spilled to the stack.
  static constexpr unsigned kSpareEntry = 1U << WindowBits;
  using Table = NumberTable<Arithmetic, kSpareEntry + 1>;

  // Whether w is a strong probable prime to each of `rounds` bases. w is `size` big-endian bytes, odd, with its top
  // bit set. `bases` holds 2 * size random bytes a round. The whole warp calls together, with the same `rounds`.
  static GPUCRYPTFS_DEVICE Mask passes(const uint8_t* w, const uint8_t* bases, unsigned rounds, const Table& table,
                                       unsigned size = kSize) {
    const Modular<Arithmetic> modular(w, size);
    fill_constants(modular, table);
    Mask passed = mask_from_bit(1);
#pragma unroll 1
    for (unsigned round = 0; round < rounds; ++round) {
      table.put(1, residue_of_wide(modular, bases + size_t{round} * 2 * size, table));
      passed &= passes_round(modular, w, table, size);
    }
    return passed;
  }

  // Puts the residue of 1 in entry 0, and R^2 in the spare one.
  static GPUCRYPTFS_DEVICE void fill_constants(const Modular<Arithmetic>& modular, const Table& table) {
    table.put(kSpareEntry, modular.radix_squared());
    table.put(0, modular.multiply(table.get(kSpareEntry), Arithmetic::power_of_two(0)));
  }

  // Of twice as many bytes as the modulus has.
  static GPUCRYPTFS_DEVICE Number residue_of_wide(const Modular<Arithmetic>& modular, const uint8_t* bytes,
                                                  const Table& table) {
    const Number number = modular.load_wide(bytes, table.get(kSpareEntry));
    return modular.multiply(number, table.get(kSpareEntry));
  }

  // Here w may have leading zeros. The table's entries 0 and 1 hold the residues of 1 and of the base.
  static GPUCRYPTFS_DEVICE Mask passes_round(const Modular<Arithmetic>& modular, const uint8_t* w, const Table& table,
                                             unsigned size = kSize) {
    const Exponent exponent{w, size, 0xfe};
    Number raised = table.get(0);
    if constexpr (StepBytes < kSize) raised = power<WindowBits>(modular, table.get(1), {w, size - StepBytes}, table);
    Mask passed = 0;
#pragma unroll 1
    for (unsigned bit = 8 * StepBytes - 1; bit > 0; --bit) {
      const unsigned digit = exponent.bits(bit, 1);
      raised = modular.square(raised, 1);
      raised = modular.multiply(raised, table.get_secretly(digit, 2));
      // A set bit starts afresh, so in the end only the lowest and those after it count. Only there may 1 appear.
      const Number value = modular.value_of(raised);
      const Number one = Arithmetic::power_of_two(0);
      const Mask is_one = are_equal<Arithmetic>(value, one);
      const Mask is_minus_one = are_equal<Arithmetic>(Arithmetic::add(value, one), modular.modulus());
      passed = choose(mask_from_bit(digit), is_one, passed) | is_minus_one;
    }
    return passed;
  }
};

}  // namespace gpucryptfs::bignum
