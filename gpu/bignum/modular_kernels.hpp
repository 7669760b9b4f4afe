// The bodies of the kernels that do a ModularJob, over any arithmetic that modular.hpp accepts.
#pragma once

#include "gpu/bignum/barrett.hpp"
#include "gpu/bignum/inversion.hpp"
#include "gpu/bignum/miller_rabin.hpp"
#include "gpu/bignum/modular_job.hpp"
#include "gpu/bignum/rsa_kernels.hpp"

namespace gpucryptfs::bignum {

template <typename Arithmetic>
class ModularKernel {
  using enum ModularOperation;
  static constexpr unsigned kWindowBits = 4;
  static constexpr bool kHasShifts = requires { Arithmetic::kWidth; };
  using Witness = MillerRabin<Arithmetic, kWindowBits>;
  using Table = typename Witness::Table;

 public:
  static constexpr unsigned kThreadsPerItem = Arithmetic::kLanes;
  static constexpr size_t kTableBytesPerThread = Table::kWordsPerThread * sizeof(uint32_t);
  static constexpr uint32_t kOperations = bit_of(multiply) | bit_of(power) | bit_of(witness) |
                                          (kHasShifts ? bit_of(barrett_multiply) | bit_of(barrett_power) : 0);

  static GPUCRYPTFS_DEVICE void run(const ModularJob& job) {
    const Assignment<kThreadsPerItem> self(job.count);
    if (self.warp_is_idle) return;
    const size_t at = self.item * kSize;
    const Item item{job.moduli + at, job.left + at, job.right + at, Table(job.tables, self.thread)};
    Number result{};
    if (job.operation == multiply || job.operation == power || job.operation == witness) {
      result = by_montgomery(job, item);
    } else if constexpr (kHasShifts) {
      result = by_barrett(job, item);
    }
    Arithmetic::store(job.outputs + at, self.stores ? kSize : 0, result);
  }

 private:
  using Number = typename Arithmetic::Number;
  static constexpr unsigned kSize = Arithmetic::kBits / 8;

  struct Item {
    const uint8_t* modulus;
    const uint8_t* left;
    const uint8_t* right;
    Table table;
  };

  static GPUCRYPTFS_DEVICE Number load(const uint8_t* bytes) { return Arithmetic::load(bytes, kSize); }

  static GPUCRYPTFS_DEVICE Exponent exponent_of(const ModularJob& job, const Item& item) {
    const unsigned size = (job.bits + 7) / 8;
    return {item.right + kSize - size, size};
  }

  static GPUCRYPTFS_DEVICE Number by_montgomery(const ModularJob& job, const Item& item) {
    const Modular<Arithmetic> modular(item.modulus, kSize, job.bits);
    const Number radix_squared = modular.radix_squared();
    const Number residue = modular.multiply(load(item.left), radix_squared);
    if (job.operation == multiply) return modular.reduce(modular.multiply(residue, load(item.right)));
    item.table.put(0, modular.multiply(radix_squared, Arithmetic::power_of_two(0)));
    if (job.operation == power) {
      return modular.value_of(bignum::power<kWindowBits>(modular, residue, exponent_of(job, item), item.table));
    }
    item.table.put(1, residue);
    return Arithmetic::select(Witness::passes_round(modular, item.modulus, item.table), Arithmetic::power_of_two(0),
                              {});
  }

  static GPUCRYPTFS_DEVICE Number by_barrett(const ModularJob& job, const Item& item) {
    const Barrett<Arithmetic> barrett(load(item.modulus), job.bits);
    if (job.operation == barrett_multiply) return barrett.multiply(load(item.left), load(item.right));
    item.table.put(0, Arithmetic::power_of_two(0));
    return bignum::power<kWindowBits>(barrett, load(item.left), exponent_of(job, item), item.table);
  }
};

// Apart from the rest, since it multiplies nothing, and so reaches larger sizes in the same registers.
template <typename Arithmetic>
struct InversionKernel {
  static constexpr unsigned kThreadsPerItem = Arithmetic::kLanes;
  static constexpr size_t kTableBytesPerThread = 0;
  static constexpr uint32_t kOperations = bit_of(ModularOperation::invert);

  static GPUCRYPTFS_DEVICE void run(const ModularJob& job) {
    constexpr unsigned kSize = Arithmetic::kBits / 8;
    const Assignment<kThreadsPerItem> self(job.count);
    if (self.warp_is_idle) return;
    const size_t at = self.item * kSize;
    const auto inverse =
        invert<Arithmetic>(Arithmetic::load(job.left + at, kSize), Arithmetic::load(job.moduli + at, kSize), job.bits);
    Arithmetic::store(job.outputs + at, self.stores ? kSize : 0, inverse);
  }
};

}  // namespace gpucryptfs::bignum
