// For the modes in which each block needs the one before: each lane of a warp works through a message of its own.
//
// Lanes that read their own messages would fetch 16 bytes from each of 32 cache lines. Instead the warp moves a line's
// worth of each message through shared memory, and fetches the next while it works on this one.
#pragma once

#include "gpu/aes/aes_core.hpp"
#include "gpu/aes/warp_share.hpp"

namespace gpucryptfs::aes {

// Any alignment works, but one message that is not aligned to 16 bytes slows its whole warp.
struct Chain {
  const uint8_t* input;
  uint8_t* output;
  uint32_t blocks;  // Zero for a lane with no message.
};

inline constexpr unsigned kLineBlocks = 8;

// Neighbouring lanes' entries start in different banks.
struct ChainWorkspace {
  RoundKeys keys[lanes::kWarpSize];
  Block line[lanes::kWarpSize][kLineBlocks + 1];
  Chain chains[lanes::kWarpSize];
};

// A chain waits on each look-up, so more tables would not speed it up, and small blocks spread a batch out.
using ChainCipher = Cipher<1>;
inline constexpr unsigned kChainWarps = 2;
inline constexpr size_t kChainSharedBytes = kTableSize + kChainWarps * sizeof(ChainWorkspace);

GPUCRYPTFS_DEVICE void copy_bytes(void* to, const void* from, unsigned size) {
#pragma unroll 1
  for (unsigned i = 0; i < size; ++i) static_cast<uint8_t*>(to)[i] = static_cast<const uint8_t*>(from)[i];
}

// At any alignment.
GPUCRYPTFS_DEVICE void store_block(uint8_t* to, const Block& block) {
  if (reinterpret_cast<uintptr_t>(to) % kBlockSize == 0) {
    *reinterpret_cast<Block*>(to) = block;
    return;
  }
#pragma unroll
  for (unsigned i = 0; i < kBlockSize; ++i) to[i] = block.word[i / 4] >> (8 * (i % 4));
}

// All lanes call each function together.
class ChainWalk {
 public:
  GPUCRYPTFS_DEVICE ChainWalk(ChainWorkspace& workspace, const Chain& chain)
      : shared_(workspace),
        own_(chain),
        aligned_(lanes::all(
            (reinterpret_cast<uintptr_t>(chain.input) | reinterpret_cast<uintptr_t>(chain.output)) % kBlockSize == 0)) {
    lanes::sync_warp();
    shared_.chains[lanes::lane_index()] = chain;
    lanes::sync_warp();
  }

  // Writes step(block, real) for each block. Past the end of its message a lane steps on with `real` false.
  template <typename Step>
  GPUCRYPTFS_DEVICE void run(Step step) {
    Block* line = shared_.line[lanes::lane_index()];
    fetch(0);
    for (unsigned done = 0; lanes::any(done < own_.blocks); done += kLineBlocks) {
      deliver(done);
      fetch(done + kLineBlocks);
#pragma unroll 1
      for (unsigned i = 0; i < kLineBlocks; ++i) line[i] = step(line[i], done + i < own_.blocks);
      store(done);
    }
  }

 private:
  // In each pass, eight neighbouring lanes carry one message's line.
  static GPUCRYPTFS_DEVICE unsigned message_in(unsigned pass) {
    return pass * (lanes::kWarpSize / kLineBlocks) + lanes::lane_index() / kLineBlocks;
  }
  static GPUCRYPTFS_DEVICE unsigned place() { return lanes::lane_index() % kLineBlocks; }

  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned own_line_size(unsigned first) const {
    if (first >= own_.blocks) return 0;
    return kBlockSize * (own_.blocks - first < kLineBlocks ? own_.blocks - first : kLineBlocks);
  }

  GPUCRYPTFS_DEVICE void fetch(unsigned first) {
#pragma unroll
    for (unsigned pass = 0; pass < kLineBlocks; ++pass) {
      const Chain& chain = shared_.chains[message_in(pass)];
      const unsigned i = first + place();
      if (aligned_ && i < chain.blocks) fetched_[pass] = reinterpret_cast<const Block*>(chain.input)[i];
    }
  }

  GPUCRYPTFS_DEVICE void deliver(unsigned first) {
    lanes::sync_warp();
    if (aligned_) {
#pragma unroll
      for (unsigned pass = 0; pass < kLineBlocks; ++pass) shared_.line[message_in(pass)][place()] = fetched_[pass];
    } else if (first < own_.blocks) {
      copy_bytes(shared_.line[lanes::lane_index()], own_.input + size_t{first} * kBlockSize, own_line_size(first));
    }
    lanes::sync_warp();
  }

  GPUCRYPTFS_DEVICE void store(unsigned first) {
    lanes::sync_warp();
    if (aligned_) {
#pragma unroll
      for (unsigned pass = 0; pass < kLineBlocks; ++pass) {
        const Chain& chain = shared_.chains[message_in(pass)];
        const unsigned i = first + place();
        if (i < chain.blocks) reinterpret_cast<Block*>(chain.output)[i] = shared_.line[message_in(pass)][place()];
      }
    } else if (first < own_.blocks) {
      copy_bytes(own_.output + size_t{first} * kBlockSize, shared_.line[lanes::lane_index()], own_line_size(first));
    }
  }

  ChainWorkspace& shared_;
  Chain own_;
  bool aligned_;
  Block fetched_[kLineBlocks] = {};
};

// The frame of a kernel with kChainSharedBytes for each block of kChainWarps. Calls work(workspace, index, real) with
// an index for each lane. A lane that is left over gets another's, with `real` false.
template <typename Work>
GPUCRYPTFS_DEVICE void for_each_chain(unsigned count, Work work) {
  ChainCipher::fill_tables();
  auto& workspace = own_workspace<ChainWorkspace>(kTableSize);
  const Share share = share_of((count + lanes::kWarpSize - 1) / lanes::kWarpSize);
  for (unsigned group = share.first; group < share.end; ++group) {
    const unsigned index = group * lanes::kWarpSize + lanes::lane_index();
    work(workspace, index < count ? index : count - 1, index < count);
  }
  wipe_workspace(workspace);
}

}  // namespace gpucryptfs::aes
