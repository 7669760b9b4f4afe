#pragma once

#include "gpu/runtime/lanes.hpp"

namespace gpucryptfs::aes {

inline constexpr unsigned kBlockSize = 16;

// Sixteen bytes as they lie in memory, read as little-endian words.
struct alignas(kBlockSize) Block {
  uint32_t word[4];
};

struct Key {
  Block half[2];
};

GPUCRYPTFS_DEVICE Block operator^(const Block& left, const Block& right) {
  return {{left.word[0] ^ right.word[0], left.word[1] ^ right.word[1], left.word[2] ^ right.word[2],
           left.word[3] ^ right.word[3]}};
}

GPUCRYPTFS_DEVICE bool is_zero(const Block& block) {
  return (block.word[0] | block.word[1] | block.word[2] | block.word[3]) == 0;
}

// Two numbers, each as 8 big-endian bytes.
GPUCRYPTFS_DEVICE Block big_endian_pair(uint64_t first, uint64_t second) {
  return {{lanes::swap_bytes(first >> 32), lanes::swap_bytes(first), lanes::swap_bytes(second >> 32),
           lanes::swap_bytes(second)}};
}

}  // namespace gpucryptfs::aes
