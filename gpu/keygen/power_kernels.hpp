// The steps of key generation that take a power modulo a prime, over any arithmetic that modular.hpp accepts.
#pragma once

#include "gpu/bignum/miller_rabin.hpp"
#include "gpu/bignum/rsa_kernels.hpp"
#include "gpu/keygen/keygen_job.hpp"

namespace gpucryptfs::bignum {

// A team for each item. The steps are one kernel, so that the arithmetic is compiled once. Every number is 3 modulo 4.
template <typename Arithmetic, unsigned WindowBits>
struct PrimePowers {
  using Test = MillerRabin<Arithmetic, WindowBits, 1>;
  using Table = typename Test::Table;
  static constexpr unsigned kMostModulusBits = 2 * Arithmetic::kBits;
  static constexpr unsigned kThreadsPerItem = Arithmetic::kLanes;
  static constexpr size_t kTableBytesPerThread = Table::kWordsPerThread * sizeof(uint32_t);

  static GPUCRYPTFS_DEVICE void run(const KeygenJob& job) {
    const Assignment<kThreadsPerItem> self(job.count);
    if (self.warp_is_idle) return;
    const Table table(job.tables, self.thread);
    const unsigned size = job.prime_size;
    Mask verdict = mask_from_bit(1);
    if (job.step == KeygenStep::test) {
      verdict = Test::passes(job.numbers + job.offsets[self.item], job.bases + self.item * 2 * size, 1, table, size);
    } else if (job.step == KeygenStep::invert) {
      invert(job.numbers + self.item * kPageDataSize, size, self.stores, table);
    } else {
      const size_t key = self.item / 2;
      verdict = check(job.numbers + key * kPageDataSize, size, self.item % 2, job.messages + key * 4 * size, table);
    }
    if (self.stores && self.thread % kThreadsPerItem == 0) job.verdicts[self.item] = verdict & 1;
  }

 private:
  using Number = typename Arithmetic::Number;
  static constexpr unsigned kRadixSquared = Test::kSpareEntry;

  // By Fermat, q^(p-2). The exponent is p without its second bit.
  static GPUCRYPTFS_DEVICE void invert(uint8_t* page, unsigned size, bool stores, const Table& table) {
    const Modular<Arithmetic> modular(page + offset_of(CrtValue::p, 2 * size), size);
    Test::fill_constants(modular, table);
    const Number q =
        modular.multiply(Arithmetic::load(page + offset_of(CrtValue::q, 2 * size), size), table.get(kRadixSquared));
    const Number inverse = power<WindowBits>(modular, q, {page + offset_of(CrtValue::p, 2 * size), size, 0xfd}, table);
    Arithmetic::store(page + offset_of(CrtValue::q_inverse, 2 * size), stores ? size : 0, modular.value_of(inverse));
  }

  // Whether the ciphertext decrypts to the message modulo p (side 0) or q (side 1), and the two halves would join.
  static GPUCRYPTFS_DEVICE Mask check(const uint8_t* page, unsigned size, unsigned side, const uint8_t* message,
                                      const Table& table) {
    const Modular<Arithmetic> modular(page + offset_of(CrtValue::p, 2 * size) + side * size, size);
    Test::fill_constants(modular, table);
    Number number =
        modular.multiply(Arithmetic::load(page + offset_of(CrtValue::q, 2 * size), size), table.get(kRadixSquared));
    number = modular.reduce(
        modular.multiply(number, Arithmetic::load(page + offset_of(CrtValue::q_inverse, 2 * size), size)));
    const Mask joins = are_equal<Arithmetic>(number, Arithmetic::power_of_two(0)) | mask_from_bit(side);

    const Exponent exponent{page + offset_of(CrtValue::exponent_p, 2 * size) + side * size, size};
    number = power<WindowBits>(modular, Test::residue_of_wide(modular, message + 2 * size, table), exponent, table);
    table.put(1, modular.value_of(number));
    number = modular.value_of(Test::residue_of_wide(modular, message, table));
    return joins & are_equal<Arithmetic>(number, table.get(1));
  }
};

}  // namespace gpucryptfs::bignum
