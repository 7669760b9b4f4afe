// Ways to raise a residue to a secret power. Each takes kTeams neighbouring teams, which all get the result, and
// a table of kEntries entries, of which the first holds the residue of 1. If a method uses shared memory, all teams of
// a block must have the same modulus. The block's first `threads` take part.
#pragma once

#include "gpu/bignum/matrix_reduction.hpp"
#include "gpu/bignum/modular.hpp"

namespace gpucryptfs::bignum {

// Makes a block's warps wait for each other before each multiplication. The loops are larger than the cache for
// instructions, and warps that stay together share each fetch. At 3072 bits that gains up to a fifth.
template <typename Reducer>
struct InStep : Reducer {
  template <typename Number>
  [[nodiscard]] GPUCRYPTFS_DEVICE Number multiply(const Number& left, const Number& right) const {
    lanes::sync_block();
    return Reducer::multiply(left, right);
  }
};

// The least work.
template <unsigned WindowBits>
struct FixedWindows {
  static constexpr unsigned kTeams = 1;
  static constexpr unsigned kEntries = 1U << WindowBits;
  static constexpr size_t kSharedBytes = 0;

  template <typename Reducer, typename Table>
  static GPUCRYPTFS_DEVICE auto raise(const Reducer& modular, const typename Reducer::Number& base,
                                      const Exponent& exponent, const Table& table, unsigned /*threads*/) {
    return power<WindowBits>(InStep<Reducer>{modular}, base, exponent, table);
  }
};

// The same, with the multiplications inlined and the modulus held in registers: 5% faster, for twice the code.
template <unsigned WindowBits>
struct InlinedWindows : FixedWindows<WindowBits> {
  template <typename Arithmetic, typename Table>
  static GPUCRYPTFS_DEVICE auto raise(const Modular<Arithmetic>& modular, const typename Arithmetic::Number& base,
                                      const Exponent& exponent, const Table& table, unsigned /*threads*/) {
    using Multiplier = typename Arithmetic::Multiplier;
    const auto first = Windows<WindowBits>::start(modular, base, exponent, table);
    return Windows<WindowBits>::finish(InStep<Multiplier>{Multiplier(modular.prepared())}, first, exponent, table);
  }
};

// The same, with the reductions on the tensor cores. The result is below 2^17 m, which is small enough to be multiplied
// by a residue.
template <unsigned WindowBits, unsigned Bits>
struct MatrixWindows : FixedWindows<WindowBits> {
  using Multiplier = MatrixMultiplier<Bits>;
  static constexpr size_t kSharedBytes = Multiplier::kSharedBytes;

  template <typename Arithmetic, typename Table>
  static GPUCRYPTFS_DEVICE auto raise(const Modular<Arithmetic>& modular, const typename Arithmetic::Number& base,
                                      const Exponent& exponent, const Table& table, unsigned threads) {
    Multiplier::make_matrix(modular, threads);
    const auto first = Windows<WindowBits>::start(modular, base, exponent, table);
    const auto result = Windows<WindowBits>::finish(InStep<Multiplier>(), first, exponent, table);
    Multiplier::wipe_matrix(threads);
    return result;
  }
};

// The least waiting: one step for each bit, from the lowest. In each, one team squares the base while the other
// multiplies the result, by that base or else by 1. The two share a warp, and so their instructions.
struct RightToLeft {
  static constexpr unsigned kTeams = 2;
  static constexpr unsigned kEntries = 1;
  static constexpr size_t kSharedBytes = 0;

  template <typename Arithmetic, typename Table>
  static GPUCRYPTFS_DEVICE auto raise(const Modular<Arithmetic>& modular, const typename Arithmetic::Number& base,
                                      const Exponent& exponent, const Table& table, unsigned /*threads*/) {
    const typename Arithmetic::Multiplier multiplier(modular.prepared());
    const Mask squares = mask_from_bit(lanes::lane_index() / Arithmetic::kLanes % 2 == 0);
    const auto one = table.get(0);
    auto number = Arithmetic::select(squares, base, one);
#pragma unroll 1
    for (unsigned first = 0; first < 8 * exponent.size; first += 8) {
      const unsigned byte = exponent.bits(first, 8);
#pragma unroll 1
      for (unsigned bit = 0; bit < 8; ++bit) {
        const Mask wanted = squares | mask_from_bit(byte >> bit & 1);
        number = multiplier.multiply(number, Arithmetic::select(wanted, of_team<Arithmetic>(0, number), one));
      }
    }
    return of_team<Arithmetic>(1, number);
  }

 private:
  template <typename Arithmetic>
  static GPUCRYPTFS_DEVICE auto of_team(unsigned team, typename Arithmetic::Number number) {
    constexpr unsigned kLanes = Arithmetic::kLanes;
#pragma unroll
    for (auto& limb : number.limbs) limb = Team<2 * kLanes>::from(team * kLanes + Team<kLanes>::rank(), limb);
    return number;
  }
};

}  // namespace gpucryptfs::bignum
