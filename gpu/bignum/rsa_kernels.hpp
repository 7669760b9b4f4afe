// The bodies of the RSA kernels, over any arithmetic that modular.hpp accepts. A private operation is RsaHalves and
// then RsaWhole, and a public one is RsaWhole alone. Each takes kThreadsPerItem threads for each item of its job.
//
// They keep nothing between launches: Montgomery's constants for the primes are worked out each time, in registers.
#pragma once

#include <algorithm>

#include "crypto/rsa_key.hpp"
#include "gpu/bignum/power_methods.hpp"
#include "gpu/bignum/rsa_job.hpp"

namespace gpucryptfs::bignum {

inline constexpr unsigned kPublicSquarings = 16;
static_assert(kRsaPublicExponent == (1U << kPublicSquarings) + 1);

GPUCRYPTFS_DEVICE RsaOutcome outcome_of(Mask in_range, Mask wrong) {
  const auto code = [](RsaOutcome outcome) { return static_cast<uint32_t>(outcome); };
  const uint32_t checked = choose(wrong, code(RsaOutcome::check_failed), code(RsaOutcome::done));
  return static_cast<RsaOutcome>(choose(in_range, checked, code(RsaOutcome::out_of_range)));
}

// Which item a thread works on. A warp stays together, so its threads past the end repeat the last item and store
// nothing. If several blocks share their items, `ThreadsPerItem` and `thread` count the threads in only one of them.
template <unsigned ThreadsPerItem, unsigned BlocksTogether = 1>
struct Assignment {
  explicit GPUCRYPTFS_DEVICE Assignment(uint32_t count)
      : thread(lanes::block_index() / BlocksTogether * lanes::block_size() + lanes::thread_index()),
        warp_is_idle((thread - lanes::lane_index()) / ThreadsPerItem >= count),
        stores(thread / ThreadsPerItem < count),
        item(stores ? thread / ThreadsPerItem : count - 1) {}

  // How many of the block's threads are in warps that are not idle.
  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned busy_threads(uint32_t count) const {
    const unsigned wanted = count * ThreadsPerItem - (thread - lanes::thread_index());
    return std::min((wanted + lanes::kWarpSize - 1) / lanes::kWarpSize * lanes::kWarpSize, lanes::block_size());
  }

  unsigned thread;
  bool warp_is_idle;
  bool stores;
  size_t item;
};

// The blocks and the shared memory that a kernel's body needs.
template <typename Body>
constexpr unsigned blocks_for(uint32_t count) {
  const unsigned blocks = divide_rounding_up(count * Body::kThreadsPerItem, kRsaBlockSize);
  if constexpr (requires { Body::kBlocksTogether; }) return round_up(blocks, Body::kBlocksTogether);
  return blocks;
}

template <typename Body>
constexpr size_t shared_bytes_of() {
  if constexpr (requires { Body::kSharedBytes; }) return Body::kSharedBytes;
  return 0;
}

// The private power modulo each prime, by one of power_methods.hpp.
template <typename Arithmetic, typename Method>
struct RsaHalves {
  static constexpr unsigned kThreadsPerPrime = Method::kTeams * Arithmetic::kLanes;
  static constexpr unsigned kThreadsPerItem = 2 * kThreadsPerPrime;
  // One more entry holds whatever must outlast a multiplication, which would otherwise be spilled to the stack.
  static constexpr unsigned kSpareEntry = Method::kEntries;
  using Table = NumberTable<Arithmetic, kSpareEntry + 1>;
  static constexpr size_t kTableBytesPerThread = Table::kWordsPerThread * sizeof(uint32_t);
  static constexpr size_t kSharedBytes = Method::kSharedBytes;
  // Shared memory serves one prime, so blocks then come in pairs, one for p and one for q.
  static constexpr unsigned kBlocksTogether = kSharedBytes > 0 ? 2 : 1;

  static GPUCRYPTFS_DEVICE void run(const RsaJob& job) {
    const unsigned half = job.size / 2;
    const Assignment<kThreadsPerItem / kBlocksTogether, kBlocksTogether> self(job.count);
    if (self.warp_is_idle) return;
    // Each of q's values follows p's.
    const unsigned side = (kBlocksTogether == 2 ? lanes::block_index() : self.thread / kThreadsPerPrime) % 2 * half;
    const Modular<Arithmetic> modular(job.crt_values + offset_of(CrtValue::p, job.size) + side, half);
    const Table table(job.tables, lanes::block_index() * lanes::block_size() + lanes::thread_index());

    table.put(kSpareEntry, modular.radix_squared());
    table.put(0, modular.multiply(table.get(kSpareEntry), Arithmetic::power_of_two(0)));
    auto number = modular.load_wide(job.inputs + self.item * job.size, table.get(kSpareEntry));
    table.put(kSpareEntry, modular.multiply(number, table.get(kSpareEntry)));  // The residue of the input, c.

    // With x = c r^e, c^d = x^(d-1) * c r^(e-1), so blinding needs no inverse. Random bytes serve as the residue of r
    // as they are. The exponent d is odd, being an inverse modulo an even number, so d-1 is d without its last bit.
    const uint8_t* blind = job.blinds + self.item * half;
    number = modular.square(Arithmetic::load(blind, half), kPublicSquarings);
    number = modular.multiply(number, table.get(kSpareEntry));
    table.put(kSpareEntry, number);  // c r^(e-1)
    number = modular.multiply(number, Arithmetic::load(blind, half));
    const Exponent exponent{job.crt_values + offset_of(CrtValue::exponent_p, job.size) + side, half, 0xfe};
    number = Method::raise(modular, number, exponent, table, self.busy_threads(job.count));
    number = modular.value_of(modular.multiply(number, table.get(kSpareEntry)));
    const bool stores = self.stores && self.thread / Arithmetic::kLanes % Method::kTeams == 0;
    Arithmetic::store(job.residues + self.item * job.size + side, stores ? half : 0, number);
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
    const uint8_t* input_bytes = job.inputs + self.item * job.size;
    const Modular<Arithmetic> modular(job.modulus, job.size);

    const Number radix_squared = Arithmetic::load(job.radix_squared, job.size);
    const Number base = is_private ? join(modular, radix_squared, job, job.residues + self.item * job.size)
                                   : Arithmetic::load(input_bytes, job.size);
    const Number squared = modular.square(modular.multiply(base, radix_squared), kPublicSquarings);
    const Number raised = modular.reduce(modular.multiply(squared, base));

    const Number input = Arithmetic::load(input_bytes, job.size);
    const Mask in_range = Arithmetic::subtract(input, modular.modulus()).negative;
    const Mask wrong =
        is_private ? Arithmetic::subtract(input, raised).negative | Arithmetic::subtract(raised, input).negative : 0;
    const Number result = Arithmetic::select(mask_from_bit(is_private), base, raised);
    const Number output = Arithmetic::select(in_range & ~wrong, result, {});
    Arithmetic::store(job.outputs + self.item * job.size, self.stores ? job.size : 0, output);
    if (self.stores && self.thread % kThreadsPerItem == 0) job.outcomes[self.item] = outcome_of(in_range, wrong);
  }

 private:
  using Number = typename Arithmetic::Number;

  // The Chinese remainder theorem: q * (1/q mod p) is 1 modulo p and 0 modulo q, so the result is
  // m_q + (m_p - m_q) * that, modulo n. Either prime may be the larger.
  static GPUCRYPTFS_DEVICE Number join(const Modular<Arithmetic>& modular, const Number& radix_squared,
                                       const RsaJob& job, const uint8_t* residues) {
    const auto half = [&](const uint8_t* bytes) { return Arithmetic::load(bytes, job.size / 2); };
    Number product = modular.multiply(radix_squared, radix_squared);
    product = modular.multiply(product, half(job.crt_values + offset_of(CrtValue::q, job.size)));
    product = modular.multiply(product, half(job.crt_values + offset_of(CrtValue::q_inverse, job.size)));
    const Number raised_p = Arithmetic::add(half(residues), modular.modulus());
    product = modular.multiply(product, Arithmetic::subtract(raised_p, half(residues + job.size / 2)).value);
    return modular.reduce(Arithmetic::add(modular.reduce(product), half(residues + job.size / 2)));
  }
};

}  // namespace gpucryptfs::bignum
