// Moves up to a page between a warp's shared memory and global memory, which may be mapped from the host.
#pragma once

#include "crypto/page_cipher.hpp"
#include "gpu/aes/block.hpp"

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
  auto* const to = reinterpret_cast<uint8_t*>(shared);
  const unsigned head = -reinterpret_cast<uintptr_t>(global) % kBlockSize;
  if (head == 0) return copy_blocks(to, global, count, global);
  // A program may write at any offset. The bus carries the aligned blocks within the range whole, and only the 16 bytes
  // around them one by one.
  lanes::sync_warp();
  if (const unsigned lane = lanes::lane_index(); lane < kBlockSize) {
    const unsigned i = lane < head ? lane : (count - 1) * kBlockSize + lane;
    to[i] = global[i];
  }
#pragma unroll 1
  for (unsigned i = lanes::lane_index(); i + 1 < count; i += lanes::kWarpSize) {
    const Block block = reinterpret_cast<const Block*>(global + head)[i];
#pragma unroll
    for (unsigned byte = 0; byte < kBlockSize; ++byte) {
      to[head + i * kBlockSize + byte] = static_cast<uint8_t>(block.word[byte / 4] >> 8 * (byte % 4));
    }
  }
  lanes::sync_warp();
}

GPUCRYPTFS_DEVICE void copy_blocks(uint8_t* global, const Block* shared, unsigned count) {
  copy_blocks(global, reinterpret_cast<const uint8_t*>(shared), count, global);
}

}  // namespace gpucryptfs::aes
