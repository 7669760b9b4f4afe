// The bodies of the kernels of the residue number system. A block works modulo one number, of any size.
#pragma once

#include "gpu/bignum/modular_job.hpp"
#include "gpu/bignum/rsa_kernels.hpp"
#include "gpu/rns/rns_modular.hpp"

namespace gpucryptfs::bignum {

// What NumberTable asks of an arithmetic.
struct RnsPacking {
  using Number = RnsModular::Number;
  static constexpr unsigned kPackedWords = 2;
  struct Packed {
    uint32_t words[kPackedWords];
  };

  static GPUCRYPTFS_DEVICE Packed pack(Number number) { return {{number.first, number.second}}; }
  static GPUCRYPTFS_DEVICE Number unpack(Packed packed) { return {packed.words[0], packed.words[1]}; }
};

inline constexpr unsigned kRnsWindowBits = 4;
using RnsWindows = NumberTable<RnsPacking, 1U << kRnsWindowBits>;
inline constexpr size_t kRnsTableBytesPerThread = RnsWindows::kWordsPerThread * sizeof(uint32_t);

// Of a residue. `scratch` has kRnsTableBytesPerThread for each thread of the grid.
GPUCRYPTFS_DEVICE RnsModular::Number rns_power(const RnsModular& modular, RnsModular::Number radix_squared,
                                               RnsModular::Number base, const Exponent& exponent, uint32_t* scratch) {
  const RnsWindows table(scratch, lanes::block_index() * lanes::block_size() + lanes::thread_index());
  table.put(0, modular.multiply(radix_squared, RnsModular::one()));
  return power<kRnsWindowBits>(modular, base, exponent, table);
}

struct RnsModularJob : ModularJob {
  uint32_t width = 0;  // The bytes of each number.
};

// One block for each item.
struct RnsModularKernel {
  using Number = RnsModular::Number;
  static constexpr uint32_t kOperations =
      bit_of(ModularOperation::multiply) | bit_of(ModularOperation::power) | bit_of(ModularOperation::witness);

  static GPUCRYPTFS_DEVICE void run(const RnsTables& tables, const RnsModularJob& job) {
    const size_t start = size_t{lanes::block_index()} * job.width;
    const auto last = [&](const uint8_t* numbers, unsigned size) { return numbers + start + job.width - size; };
    const unsigned byte_size = (job.bits + 7) / 8;
    const unsigned size = (job.bits + 31) / 32 * 4;
    const RnsModular modular(tables, {last(job.moduli, size), size}, job.bits);
    const Number radix_squared = modular.radix_squared();
    Number number = modular.multiply(modular.load({last(job.left, size), size}), radix_squared);
    if (job.operation == ModularOperation::witness) {
      const Mask passed = passes_round(modular, radix_squared, number, {last(job.moduli, size), size}, job.bits);
      RnsModular::store(job.outputs + start, job.width, lanes::thread_index() == 0 ? passed & 1 : 0);
      return;
    }
    Number factor = RnsModular::one();
    if (job.operation == ModularOperation::power) {
      number = rns_power(modular, radix_squared, number, {last(job.right, byte_size), byte_size}, job.tables);
    } else {
      factor = modular.load({last(job.right, size), size});
    }
    RnsModular::store(job.outputs + start, job.width, modular.word_of(modular.multiply(number, factor)));
  }

  // A round of Miller-Rabin on the modulus w, by the method of bignum/miller_rabin.hpp. `base` is a residue.
  static GPUCRYPTFS_DEVICE Mask passes_round(const RnsModular& modular, Number radix_squared, Number base,
                                             const Exponent& w, unsigned bits) {
    const Number unit = modular.multiply(radix_squared, RnsModular::one());
    // Residues that come from a product of residues are below 1.08w, so their sums less w are in range too.
    const Number minus_unit = modular.subtract(modular.modulus(), unit);
    Number raised = unit;
    Mask passed = 0;
#pragma unroll 1
    for (unsigned bit = bits - 1; bit > 0; --bit) {
      const Mask is_set = mask_from_bit(w.bits(bit, 1));
      const Number factor{choose(is_set, base.first, unit.first), choose(is_set, base.second, unit.second)};
      raised = modular.multiply(modular.square(raised, 1), factor);
      passed = choose(is_set, modular.is_multiple(modular.subtract(raised, unit)), passed);
      passed |= modular.is_multiple(modular.subtract(raised, minus_unit));
    }
    return passed;
  }
};

// Two blocks for each item. It leaves what RsaHalves does, and blinds as that does.
struct RnsRsaHalves {
  static GPUCRYPTFS_DEVICE void run(const RnsTables& tables, const RsaJob& job) {
    const unsigned half = job.size / 2;
    const size_t item = lanes::block_index() / 2;
    const unsigned side = lanes::block_index() % 2 * half;
    const uint8_t* key = job.crt_values + side;
    const RnsModular modular(tables, {key + offset_of(CrtValue::p, job.size), half}, 8 * half);
    const auto radix_squared = modular.radix_squared();

    // The input, c, is below 4p^2. One product divides it by the radix, and two more make its residue.
    auto input = modular.load({job.inputs + item * job.size, job.size});
#pragma unroll 1
    for (unsigned i = 0; i < 3; ++i) input = modular.multiply(input, i == 0 ? RnsModular::one() : radix_squared);

    const auto blind = modular.load({job.blinds + item * half, half});
    const auto unblinder = modular.multiply(modular.square(blind, kPublicSquarings), input);  // c r^(e-1)
    const Exponent exponent{key + offset_of(CrtValue::exponent_p, job.size), half, 0xfe};
    const auto raised = rns_power(modular, radix_squared, modular.multiply(unblinder, blind), exponent, job.tables);
    const auto result = modular.multiply(modular.multiply(raised, unblinder), RnsModular::one());
    RnsModular::store(job.residues + item * job.size + side, half, modular.word_of(result));
  }
};

// One block for each item. It does what RsaWhole does.
struct RnsRsaWhole {
  using Number = RnsModular::Number;

  static GPUCRYPTFS_DEVICE void run(const RnsTables& tables, const RsaJob& job) {
    const size_t start = size_t{lanes::block_index()} * job.size;
    const bool is_private = job.crt_values != nullptr;
    const BigEndianWords input{job.inputs + start, job.size};
    const BigEndianWords modulus{job.modulus, job.size};
    const RnsModular modular(tables, modulus, 8 * job.size);
    const Number radix_squared = modular.radix_squared();

    const Number given = modular.load(input);
    const Number base = is_private ? join(modular, radix_squared, job, job.residues + start) : given;
    const Number squared = modular.square(modular.multiply(base, radix_squared), kPublicSquarings);
    const Number raised = modular.multiply(squared, base);

    const Mask in_range = is_below(input, modulus);
    const Mask right = is_private ? modular.is_multiple(modular.subtract(raised, given)) : mask_from_bit(1);
    RnsModular::store(job.outputs + start, job.size, modular.word_of(is_private ? base : raised) & in_range & right);
    if (lanes::thread_index() == 0) job.outcomes[lanes::block_index()] = outcome_of(in_range, ~right);
  }

  static GPUCRYPTFS_DEVICE Mask is_below(BigEndianWords number, BigEndianWords limit) {
    uint32_t borrow = 0;
#pragma unroll 1
    for (unsigned i = 0; i < number.count(); ++i) {
      borrow = static_cast<uint32_t>((uint64_t{number[i]} - limit[i] - borrow) >> 63);
    }
    return mask_from_bit(borrow);
  }

  // m_q + (m_p - m_q) q (1/q mod p). The product is below 1.08n, so the sum is below 2n.
  static GPUCRYPTFS_DEVICE Number join(const RnsModular& modular, Number radix_squared, const RsaJob& job,
                                       const uint8_t* residues) {
    const auto half = [&](const uint8_t* bytes) { return modular.load({bytes, job.size / 2}); };
    const auto residue = [&](CrtValue value) {
      return modular.multiply(half(job.crt_values + offset_of(value, job.size)), radix_squared);
    };
    const Number modulo_q = half(residues + job.size / 2);
    const Number difference = modular.subtract(modular.add(half(residues), modular.modulus()), modulo_q);
    const Number coefficient = modular.multiply(residue(CrtValue::q), residue(CrtValue::q_inverse));
    return modular.add(modular.multiply(coefficient, difference), modulo_q);
  }
};

}  // namespace gpucryptfs::bignum
