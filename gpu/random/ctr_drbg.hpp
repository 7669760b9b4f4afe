// SP 800-90A's CTR_DRBG with AES-256, a 128-bit counter and no derivation function, one instance a warp.
#pragma once

#include "crypto/generator.hpp"
#include "gpu/aes/aes_core.hpp"
#include "gpu/random/hkdf.hpp"

namespace gpucryptfs::rng {

using SeedWords = uint32_t[12];

// All lanes of the warp call each function together, with the same arguments.
template <unsigned Tables>
class CtrDrbg {
 public:
  // Instantiates (10.2.1.3.1). The tables are filled, and `keys` is this warp's own shared memory.
  GPUCRYPTFS_DEVICE CtrDrbg(aes::RoundKeys& keys, const SeedWords& seed) : cipher_(keys) {
    cipher_.set_key({});
    aes::Block provided[3];
#pragma unroll
    for (unsigned i = 0; i < 12; ++i) provided[i / 4].word[i % 4] = seed[i];
    update(0, provided);
  }

  // One request (10.2.1.5.1) of at most kRequestSize bytes, to a 16-byte boundary.
  GPUCRYPTFS_DEVICE void generate(uint8_t* output, unsigned size) {
    constexpr unsigned kStep = kBlocksAtOnce * lanes::kWarpSize;
    // The last word of the counter wraps at most once. Where it does is secret, so both cases are kept ready.
    const auto before_wrap = cipher_.start_counting(counter_block(0));
    const auto after_wrap = cipher_.start_counting(counter_block(uint64_t{1} << 32));
    const auto base = static_cast<uint32_t>(low_);
    const auto block_at = [&](unsigned index) {
      const uint32_t count[] = {base + index + 1};
      const uint32_t wrapped = 0U - static_cast<uint32_t>(count[0] < base);
      auto start = before_wrap;
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        start.first_round.word[i] ^= wrapped & (before_wrap.first_round.word[i] ^ after_wrap.first_round.word[i]);
      }
      aes::Block block[1];
      cipher_.encrypt_counters(start, count, block);
      return block[0];
    };

    unsigned done = 0;
#pragma unroll 1
    for (; done + kStep <= size / aes::kBlockSize; done += kStep) {
      aes::Block blocks[kBlocksAtOnce];
      const unsigned first = done + lanes::lane_index();
#pragma unroll
      for (unsigned i = 0; i < kBlocksAtOnce; ++i) blocks[i] = block_at(first + i * lanes::kWarpSize);
#pragma unroll
      for (unsigned i = 0; i < kBlocksAtOnce; ++i) {
        reinterpret_cast<aes::Block*>(output)[first + i * lanes::kWarpSize] = blocks[i];
      }
    }
#pragma unroll 1
    for (; done * aes::kBlockSize < size; done += lanes::kWarpSize) {
      const unsigned index = done + lanes::lane_index();
      const aes::Block block = cipher_.encrypt(counter_block(index + 1));
#pragma unroll
      for (unsigned byte = 0; byte < aes::kBlockSize; ++byte) {
        const unsigned place = index * aes::kBlockSize + byte;
        if (place < size) output[place] = static_cast<uint8_t>(block.word[byte / 4] >> (8 * (byte % 4)));
      }
    }
    update(divide_rounding_up(size, aes::kBlockSize), {});
  }

 private:
  static constexpr unsigned kBlocksAtOnce = 2;

  [[nodiscard]] GPUCRYPTFS_DEVICE aes::Block counter_block(uint64_t ahead) const {
    const uint64_t low = low_ + ahead;
    return aes::big_endian_pair(high_ + static_cast<uint64_t>(low < ahead), low);
  }

  static GPUCRYPTFS_DEVICE uint64_t big_endian(uint32_t first, uint32_t second) {
    return uint64_t{lanes::swap_bytes(first)} << 32 | lanes::swap_bytes(second);
  }

  // 10.2.1.2, after `used` blocks of output. Lanes 0 to 2 make a block each.
  GPUCRYPTFS_DEVICE void update(unsigned used, const aes::Block (&provided)[3]) {
    const aes::Block own = cipher_.encrypt(counter_block(used + 1 + lanes::lane_index()));
    aes::Block next[3];
#pragma unroll
    for (unsigned i = 0; i < 12; ++i) {
      next[i / 4].word[i % 4] = lanes::shuffle(own.word[i % 4], i / 4) ^ provided[i / 4].word[i % 4];
    }
    cipher_.set_key({{next[0], next[1]}});
    high_ = big_endian(next[2].word[0], next[2].word[1]);
    low_ = big_endian(next[2].word[2], next[2].word[3]);
  }

  aes::Cipher<Tables> cipher_;
  uint64_t high_ = 0;  // The two halves of V.
  uint64_t low_ = 0;
};

// In shared memory, after the tables.
struct WarpState {
  aes::RoundKeys keys;
  SeedWords seed;
};

constexpr size_t output_shared_bytes(unsigned tables, unsigned warps) {
  return tables * aes::kTableSize + warps * sizeof(WarpState);
}

// A kernel's body, with a warp for each instance or more. An instance's seed is `seed` expanded with its number.
template <unsigned Tables>
GPUCRYPTFS_DEVICE void write_output(const Hash* seed, const Split& split, uint8_t* output) {
  auto* states = reinterpret_cast<WarpState*>(lanes::shared_memory() + Tables * aes::kTableSize);
  const unsigned warps = lanes::block_size() / lanes::kWarpSize;
  const unsigned first = lanes::block_index() * warps;
  if (const unsigned warp = lanes::thread_index(); warp < warps) {
    expand(*seed, lanes::swap_bytes(split.first_instance + first + warp), states[warp].seed);
  }
  aes::Cipher<Tables>::fill_tables();

  WarpState& state = states[lanes::warp_index()];
  CtrDrbg<Tables> drbg(state.keys, state.seed);
  const size_t start = (first + lanes::warp_index()) * split.share;
  const size_t end = std::min(start + split.share, split.size);
#pragma unroll 1
  for (size_t at = start; at < end; at += kRequestSize) {
    drbg.generate(output + at, static_cast<unsigned>(std::min(end - at, size_t{kRequestSize})));
  }
  // Shared memory outlives the kernel.
  lanes::sync_warp();
  if (lanes::lane_index() == 0) state = {};
}

}  // namespace gpucryptfs::rng
