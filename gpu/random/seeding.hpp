// From a round of noise to a seed: health tests, conditioning, and HKDF's extraction with the kernel's bytes as salt.
#pragma once

#include "gpu/aes/aes_core.hpp"
#include "gpu/random/health.hpp"
#include "gpu/random/hkdf.hpp"

namespace gpucryptfs::rng {

// All that passes between the host and the GPU.
struct SeedExchange {
  Hash salt;
  uint32_t verdict;
};

// On the GPU, for one seed.
struct Round {
  alignas(aes::Block) uint8_t samples[kRoundSize];
  uint32_t verdicts[kRows];
  Hash seed;
};

// A kernel's body, with a block of one warp for each row.
GPUCRYPTFS_DEVICE void test_rows(Round* round) {
  const unsigned row = lanes::block_index();
  const uint32_t verdict = test_row(round->samples, row);
  if (lanes::lane_index() == 0) round->verdicts[row] = verdict;
}

// In shared memory, after one table.
struct SeedingState {
  aes::RoundKeys keys[kRows / lanes::kWarpSize];
  aes::Block conditioned[kRows];
  uint32_t verdicts[kRows];
};
inline constexpr size_t kSeedingSharedBytes = aes::kTableSize + sizeof(SeedingState);

// A kernel's body, after test_rows, for one block with a thread for each row. It wipes the samples. The seed may be
// used only if the verdict is zero.
GPUCRYPTFS_DEVICE void make_seed(Round* round, SeedExchange* exchange) {
  constexpr unsigned kRowBlocks = kRowSize / aes::kBlockSize;
  auto& state = *reinterpret_cast<SeedingState*>(lanes::shared_memory() + aes::kTableSize);
  const unsigned self = lanes::thread_index();
  auto* row = reinterpret_cast<aes::Block*>(round->samples) + self * kRowBlocks;
  state.verdicts[self] = round->verdicts[self];

  // CBC-MAC is a vetted conditioner, whose key need not be secret (SP 800-90B, 3.1.5.1.1).
  aes::Cipher<1>::fill_tables();
  aes::Cipher<1> cipher(state.keys[lanes::warp_index()]);
  cipher.set_key({});
  aes::Block mac{};
#pragma unroll 1
  for (unsigned i = 0; i < kRowBlocks; ++i) {
    mac = cipher.encrypt(mac ^ row[i]);
    row[i] = {};
  }
  state.conditioned[self] = mac;
  lanes::sync_block();

  const auto* words = reinterpret_cast<const uint32_t*>(state.conditioned);
  if (lanes::warp_index() == 0) {
    uint32_t verdict = test_conditioned(words);
    for (const uint32_t of_row : state.verdicts) verdict |= of_row;
    if (self == 0) exchange->verdict = verdict;
  } else if (self == lanes::kWarpSize) {
    round->seed = hmac<kConditionedSize>(exchange->salt, words);
  }
  lanes::sync_block();
  state.conditioned[self] = {};
}

}  // namespace gpucryptfs::rng
