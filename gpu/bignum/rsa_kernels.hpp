// The bodies of the RSA kernels, over any arithmetic that modular.hpp accepts. A private operation is RsaHalves and
// then RsaWhole, and a public one is RsaWhole alone. Each takes kThreadsPerItem threads for each item of its job.
//
// They keep nothing between launches: Montgomery's constants are worked out from the key each time, in registers.
#pragma once

#include "gpu/bignum/modular.hpp"
#include "gpu/bignum/rsa_job.hpp"
#include "gpu/bignum/rsa_key.hpp"

namespace gpucryptfs::bignum {

inline constexpr unsigned kPublicSquarings = 16;
static_assert(kRsaPublicExponent == (1U << kPublicSquarings) + 1);

// Which item a thread works on. A warp stays together, so its threads past the end repeat the last item and store
// nothing.
template <unsigned ThreadsPerItem>
struct Assignment {
  explicit GPUCRYPTFS_DEVICE Assignment(uint32_t count)
      : thread(lanes::block_index() * lanes::block_size() + lanes::thread_index()),
        warp_is_idle((thread - lanes::lane_index()) / ThreadsPerItem >= count),
        stores(thread / ThreadsPerItem < count),
        item(stores ? thread / ThreadsPerItem : count - 1) {}

  unsigned thread;
  bool warp_is_idle;
  bool stores;
  size_t item;
};

// The private power modulo each prime, one team for each.
template <typename Arithmetic, unsigned WindowBits>
struct RsaHalves {
  static constexpr unsigned kThreadsPerItem = 2 * Arithmetic::kLanes;
  // One more entry holds whatever must outlast a multiplication, which would otherwise be spilled to the stack.
  static constexpr unsigned kSpareEntry = 1U << WindowBits;
  using Table = NumberTable<Arithmetic, kSpareEntry + 1>;
  static constexpr size_t kTableBytesPerThread = Table::kWordsPerThread * sizeof(uint32_t);

  static GPUCRYPTFS_DEVICE void run(const RsaJob& job) {
    constexpr unsigned kHalf = Arithmetic::kBits / 8;
    const Assignment<kThreadsPerItem> self(job.count);
    if (self.warp_is_idle) return;
    // Each of q's values follows p's.
    const unsigned side = self.thread / Arithmetic::kLanes % 2 * kHalf;
    const Modular<Arithmetic> modular(job.crt_values + offset_of(CrtValue::p, 2 * kHalf) + side);
    const Table table(job.tables, self.thread);

    table.put(kSpareEntry, modular.radix_squared());
    table.put(0, modular.multiply(table.get(kSpareEntry), Arithmetic::power_of_two(0)));
    auto number = modular.load_wide(job.inputs + self.item * 2 * kHalf, table.get(kSpareEntry));
    table.put(kSpareEntry, modular.multiply(number, table.get(kSpareEntry)));  // The residue of the input, c.

    // With x = c r^e, c^d = x^(d-1) * c r^(e-1), so blinding needs no inverse. Random bytes serve as the residue of r
    // as they are. The exponent d is odd, being an inverse modulo an even number, so d-1 is d without its last bit.
    const uint8_t* blind = job.blinds + self.item * kHalf;
    number = modular.square(Arithmetic::load(blind, kHalf), kPublicSquarings);
    number = modular.multiply(number, table.get(kSpareEntry));
    table.put(kSpareEntry, number);  // c r^(e-1)
    number = modular.multiply(number, Arithmetic::load(blind, kHalf));
    const Exponent exponent{job.crt_values + offset_of(CrtValue::exponent_p, 2 * kHalf) + side, kHalf, 0xfe};
    number = power<WindowBits>(modular, number, exponent, table);
    number = modular.value_of(modular.multiply(number, table.get(kSpareEntry)));
    Arithmetic::store(job.residues + self.item * 2 * kHalf + side, self.stores ? kHalf : 0, number);
  }
};

// The public power modulo n. In a private operation its base is the two halves joined, and it checks them.
template <typename Arithmetic>
struct RsaWhole {
  static constexpr unsigned kThreadsPerItem = Arithmetic::kLanes;
  static constexpr size_t kTableBytesPerThread = 0;

  static GPUCRYPTFS_DEVICE void run(const RsaJob& job) {
    const Assignment<kThreadsPerItem> self(job.count);
    if (self.warp_is_idle) return;
    const bool is_private = job.crt_values != nullptr;
    const uint8_t* input_bytes = job.inputs + self.item * kSize;
    const Modular<Arithmetic> modular(job.modulus);

    const Number radix_squared = modular.radix_squared();
    const Number base = is_private ? join(modular, radix_squared, job.crt_values, job.residues + self.item * kSize)
                                   : Arithmetic::load(input_bytes, kSize);
    const Number squared = modular.square(modular.multiply(base, radix_squared), kPublicSquarings);
    const Number raised = modular.reduce(modular.multiply(squared, base));

    const Number input = Arithmetic::load(input_bytes, kSize);
    const Mask in_range = Arithmetic::subtract(input, modular.modulus()).negative;
    const Mask wrong =
        is_private ? Arithmetic::subtract(input, raised).negative | Arithmetic::subtract(raised, input).negative : 0;
    const Number result = Arithmetic::select(mask_from_bit(is_private), base, raised);
    const Number output = Arithmetic::select(in_range & ~wrong, result, {});
    Arithmetic::store(job.outputs + self.item * kSize, self.stores ? kSize : 0, output);
    if (self.stores && self.thread % kThreadsPerItem == 0) {
      const uint32_t checked = choose(wrong, code(RsaOutcome::check_failed), code(RsaOutcome::done));
      job.outcomes[self.item] = static_cast<RsaOutcome>(choose(in_range, checked, code(RsaOutcome::out_of_range)));
    }
  }

 private:
  using Number = typename Arithmetic::Number;
  static constexpr unsigned kSize = Arithmetic::kBits / 8;

  static GPUCRYPTFS_DEVICE uint32_t code(RsaOutcome outcome) { return static_cast<uint32_t>(outcome); }

  // The Chinese remainder theorem: q * (1/q mod p) is 1 modulo p and 0 modulo q, so the result is
  // m_q + (m_p - m_q) * that, modulo n. Either prime may be the larger.
  static GPUCRYPTFS_DEVICE Number join(const Modular<Arithmetic>& modular, const Number& radix_squared,
                                       const uint8_t* crt_values, const uint8_t* residues) {
    const auto half = [](const uint8_t* bytes) { return Arithmetic::load(bytes, kSize / 2); };
    Number product = modular.multiply(radix_squared, radix_squared);
    product = modular.multiply(product, half(crt_values + offset_of(CrtValue::q, kSize)));
    product = modular.multiply(product, half(crt_values + offset_of(CrtValue::q_inverse, kSize)));
    const Number raised_p = Arithmetic::add(half(residues), modular.modulus());
    product = modular.multiply(product, Arithmetic::subtract(raised_p, half(residues + kSize / 2)).value);
    return modular.reduce(Arithmetic::add(modular.reduce(product), half(residues + kSize / 2)));
  }
};

}  // namespace gpucryptfs::bignum
