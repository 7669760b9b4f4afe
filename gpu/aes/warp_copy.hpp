// Moves up to a page between a warp's shared memory and global memory, which may be mapped from the host.
#pragma once

#include "gpu/aes/block.hpp"
#include "gpu/aes/page_cipher.hpp"

namespace gpucryptfs::aes {

// All lanes call it with the same arguments, and it begins and ends with a warp barrier. `global` is whichever end is
// in global memory.
GPUCRYPTFS_DEVICE void copy_blocks(uint8_t* to, const uint8_t* from, unsigned count, const uint8_t* global) {
  constexpr unsigned kLineSize = 128;
  constexpr unsigned kRows = kPageSize / kBlockSize / lanes::kWarpSize + 1;
  const unsigned offset_in_line = reinterpret_cast<uintptr_t>(global) % kLineSize;
  lanes::sync_warp();
  if (offset_in_line % kBlockSize == 0) {
    // Rows start on a cache line, so that the bus carries whole lines; an index before the start wraps, and is skipped.
    // All loads are issued before the first store waits for one.
    const unsigned first = lanes::lane_index() - offset_in_line / kBlockSize;
    Block rows[kRows] = {};
#pragma unroll
    for (unsigned row = 0; row < kRows; ++row) {
      const unsigned i = first + row * lanes::kWarpSize;
      if (i < count) rows[row] = reinterpret_cast<const Block*>(from)[i];
    }
#pragma unroll
    for (unsigned row = 0; row < kRows; ++row) {
      const unsigned i = first + row * lanes::kWarpSize;
      if (i < count) reinterpret_cast<Block*>(to)[i] = rows[row];
    }
  } else {
    for (unsigned i = lanes::lane_index(); i < count * kBlockSize; i += lanes::kWarpSize) to[i] = from[i];
  }
  lanes::sync_warp();
}

GPUCRYPTFS_DEVICE void copy_blocks(Block* shared, const uint8_t* global, unsigned count) {
  copy_blocks(reinterpret_cast<uint8_t*>(shared), global, count, global);
}

GPUCRYPTFS_DEVICE void copy_blocks(uint8_t* global, const Block* shared, unsigned count) {
  copy_blocks(global, reinterpret_cast<const uint8_t*>(shared), count, global);
}

}  // namespace gpucryptfs::aes
