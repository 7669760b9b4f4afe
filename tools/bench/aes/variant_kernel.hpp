// AES-256-CTR from a zero counter, in each form that Martín Berlanga's "GPU Accelerated AES" compares.
//
// For benchmarks only: the tables exist once, so the time of a look-up depends on the key and the data.
#pragma once

#include <array>

#include "gpu/aes/key_schedule.hpp"

namespace gpucryptfs::aes {

enum class Place : uint8_t { constant, global, shared };

inline constexpr std::array kBytesPerThread{16U, 8U, 4U, 1U};
inline constexpr std::array kPlaces{Place::constant, Place::global, Place::shared};

struct Variant {
  unsigned bytes_per_thread;
  Place tables;
  Place keys;
};

inline constexpr size_t kVariantCount = kBytesPerThread.size() * kPlaces.size() * kPlaces.size();
constexpr Variant nth_variant(size_t n) { return {kBytesPerThread[n / 9], kPlaces[n / 3 % 3], kPlaces[n % 3]}; }

// The four T-tables and the round keys. A copy lies in each place.
struct VariantConstants {
  static constexpr unsigned kKeyStart = 4 * 256;
  static constexpr unsigned kWords = kKeyStart + 4 * (kRounds + 1);
  uint32_t word[kWords];
};

// For the key of 32 zero bytes, which is as slow as any other.
constexpr VariantConstants make_variant_constants() {
  const FirstTable first = make_first_table(false);
  VariantConstants constants{};
  for (unsigned i = 0; i < VariantConstants::kKeyStart; ++i) {
    constants.word[i] = std::rotl(first.entry[i % 256], static_cast<int>(8 * (i / 256)));
  }
  uint32_t* key = &constants.word[VariantConstants::kKeyStart];
  for (unsigned i = kKeyWords; i < 4 * (kRounds + 1); ++i) {
    uint32_t word = key[i - 1];
    if (i % 4 == 0) {
      for (int byte = 0; byte < 4; ++byte) word = word >> 8 | (first.entry[word & 0xff] & 0xff00) << 16;
    }
    if (i % kKeyWords == 0) word = std::rotr(word, 8) ^ 1U << (i / kKeyWords - 1);
    key[i] = key[i - kKeyWords] ^ word;
  }
  return constants;
}

struct VariantJob {
  const uint8_t* input;
  uint8_t* output;
  uint32_t blocks;  // A multiple of 32.
};

// The 16 / Bytes threads of a block hold neighbouring columns of its state, and pass them on by shuffles. With one byte
// each, four threads hold the same column and look up one row each.
template <unsigned Bytes>
class VariantThread {
 public:
  static constexpr unsigned kThreads = kBlockSize / Bytes;

  GPUCRYPTFS_DEVICE VariantThread(const uint32_t* tables, const uint32_t* keys) : tables_(tables), keys_(keys) {}

  GPUCRYPTFS_DEVICE void encrypt(const VariantJob& job, uint32_t block) {
#pragma unroll
    for (unsigned i = 0; i < kColumns; ++i) {
      state_[i] = (first_column() + i == 3 ? lanes::swap_bytes(block) : 0) ^ keys_[first_column() + i];
    }
#pragma unroll 1
    for (unsigned round = 1; round < kRounds; ++round) step<false>(round);
    step<true>(kRounds);

    const size_t at = size_t{block} * kBlockSize + part_ * Bytes;
    if constexpr (Bytes == 1) {
      job.output[at] = job.input[at] ^ state_[0] >> (8 * (part_ % 4));
    } else {
      struct alignas(Bytes) Share {
        uint32_t word[kColumns];
      };
      Share share = *reinterpret_cast<const Share*>(job.input + at);
#pragma unroll
      for (unsigned i = 0; i < kColumns; ++i) share.word[i] ^= state_[i];
      *reinterpret_cast<Share*>(job.output + at) = share;
    }
  }

 private:
  static constexpr unsigned kColumns = (Bytes + 3) / 4;

  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned first_column() const { return part_ * Bytes / 4; }

  // The last round takes the bare S-box value, which each table holds two rows on from its own.
  template <bool Last>
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t term(uint32_t column, unsigned row) const {
    const uint32_t entry = tables_[256 * (Last ? (row + 2) % 4 : row) + (column >> (8 * row) & 0xff)];
    return Last ? entry & 0xffU << (8 * row) : entry;
  }

  template <bool Last>
  GPUCRYPTFS_DEVICE void step(unsigned round) {
    const uint32_t* key = &keys_[4 * round + first_column()];
    if constexpr (Bytes == 1) {
      const unsigned row = part_ % 4;
      uint32_t sum = term<Last>(lanes::shuffle(state_[0], (part_ + 4 * row) % kThreads, kThreads), row);
      sum ^= lanes::shuffle_xor(sum, 1);
      state_[0] = sum ^ lanes::shuffle_xor(sum, 2) ^ key[0];
    } else {
      uint32_t from[4];  // The whole state, from this thread's first column on.
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        from[i] = state_[i % kColumns];
        if (i >= kColumns) from[i] = lanes::shuffle(from[i], (part_ + i / kColumns) % kThreads, kThreads);
      }
#pragma unroll
      for (unsigned i = 0; i < kColumns; ++i) {
        state_[i] = key[i];
#pragma unroll
        for (unsigned row = 0; row < 4; ++row) state_[i] ^= term<Last>(from[(i + row) % 4], row);
      }
    }
  }

  const uint32_t* tables_;
  const uint32_t* keys_;
  unsigned part_ = lanes::thread_index() % kThreads;
  uint32_t state_[kColumns] = {};
};

// Any grid will do, with room for VariantConstants in each block's shared memory.
template <size_t N>
GPUCRYPTFS_DEVICE void run_variant(const VariantJob& job, const uint32_t* in_constant, const uint32_t* in_global) {
  constexpr Variant kVariant = nth_variant(N);
  using Thread = VariantThread<kVariant.bytes_per_thread>;
  auto* in_shared = reinterpret_cast<uint32_t*>(lanes::shared_memory());
  if constexpr (kVariant.tables == Place::shared || kVariant.keys == Place::shared) {
    for (unsigned i = lanes::thread_index(); i < VariantConstants::kWords; i += lanes::block_size()) {
      in_shared[i] = in_global[i];
    }
    lanes::sync_block();
  }
  const auto copy_in = [&](Place place) -> const uint32_t* {
    if (place == Place::shared) return in_shared;
    return place == Place::constant ? in_constant : in_global;
  };
  Thread thread(copy_in(kVariant.tables), copy_in(kVariant.keys) + VariantConstants::kKeyStart);
  const unsigned stride = lanes::block_count() * lanes::block_size() / Thread::kThreads;
  const unsigned first = (lanes::block_index() * lanes::block_size() + lanes::thread_index()) / Thread::kThreads;
  for (uint32_t block = first; block < job.blocks; block += stride) thread.encrypt(job, block);
}

}  // namespace gpucryptfs::aes
