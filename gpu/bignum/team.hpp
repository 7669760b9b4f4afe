// The neighbouring lanes that hold one large number between them, and the masks that stand in for secret branches.
#pragma once

#include "gpu/runtime/lanes.hpp"

// For large routines that a kernel calls from many places: one copy keeps the code and the compile time small. Their
// arguments go by value, and so in registers. A reference would put secrets on the stack, which nothing wipes.
#ifdef __CUDACC__
#define GPUCRYPTFS_DEVICE_ROUTINE __device__ __noinline__
#else
#define GPUCRYPTFS_DEVICE_ROUTINE inline
#endif

namespace gpucryptfs::bignum {

// All ones for true, zero for false.
using Mask = uint32_t;

// The compiler is not told that only two values are possible, so it cannot turn the mask's users into branches.
GPUCRYPTFS_DEVICE Mask mask_from_bit(uint32_t bit) {
  Mask mask = 0 - bit;
  asm("" : "+r"(mask));
  return mask;
}

// Both values are below 2^31.
GPUCRYPTFS_DEVICE Mask mask_if_equal(uint32_t left, uint32_t right) {
  return mask_from_bit(((left ^ right) - 1) >> 31);
}

GPUCRYPTFS_DEVICE uint32_t choose(Mask mask, uint32_t if_true, uint32_t if_false) {
  return (if_true & mask) | (if_false & ~mask);
}

// The whole warp makes each call together. Rank 0 holds the least significant part.
template <unsigned Lanes>
struct Team {
  static_assert(std::has_single_bit(Lanes) && Lanes <= lanes::kWarpSize);

  struct Carries {
    uint32_t into_lane;
    uint32_t out_of_team;
  };

  static GPUCRYPTFS_DEVICE unsigned rank() { return lanes::thread_index() % Lanes; }

  template <typename Word>
  static GPUCRYPTFS_DEVICE Word from(unsigned source, Word value) {
    return lanes::shuffle(value, source, Lanes);
  }
  // Both go round: the lane above the highest is rank 0.
  template <typename Word>
  static GPUCRYPTFS_DEVICE Word from_above(Word value) {
    return from(rank() + 1, value);
  }
  template <typename Word>
  static GPUCRYPTFS_DEVICE Word from_below(Word value) {
    return from(rank() + Lanes - 1, value);
  }

  // Bit n is the vote of rank n.
  static GPUCRYPTFS_DEVICE uint64_t ballot(bool vote) {
    return lanes::ballot(vote) >> (lanes::lane_index() - rank()) & ((uint64_t{1} << Lanes) - 1);
  }

  // Carry look-ahead. A lane makes a carry, or would pass one on, or neither. One addition of the votes then does
  // what a loop would do in a number of rounds that depends on the data.
  static GPUCRYPTFS_DEVICE Carries carries(bool makes, bool passes, uint32_t into_team) {
    const uint64_t passing = ballot(passes);
    const uint64_t arriving = ((ballot(makes) << 1 | into_team) + passing) ^ passing;
    return {static_cast<uint32_t>(arriving >> rank() & 1), static_cast<uint32_t>(arriving >> Lanes & 1)};
  }
};

}  // namespace gpucryptfs::bignum
