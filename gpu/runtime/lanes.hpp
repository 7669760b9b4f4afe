// What a kernel needs from the GPU, so that its body is a plain function that also compiles for the host. There the
// tests' lane emulator (tests/gpu/support) stands in for the GPU.
//
// Grids and blocks are one-dimensional, and a block is whole warps. All 32 lanes of a warp must reach each shuffle,
// vote and barrier together.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define GPUCRYPTFS_DEVICE __device__ __forceinline__
#define GPUCRYPTFS_DEVICE_TABLE __device__ const
#else
#define GPUCRYPTFS_DEVICE inline
#define GPUCRYPTFS_DEVICE_TABLE inline constexpr
#endif

namespace gpucryptfs::lanes {

inline constexpr unsigned kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

#ifdef __CUDACC__

GPUCRYPTFS_DEVICE unsigned thread_index() { return threadIdx.x; }
GPUCRYPTFS_DEVICE unsigned block_size() { return blockDim.x; }
GPUCRYPTFS_DEVICE unsigned block_index() { return blockIdx.x; }
GPUCRYPTFS_DEVICE unsigned block_count() { return gridDim.x; }

// The block's dynamic shared memory: 16-byte aligned, and not cleared.
GPUCRYPTFS_DEVICE uint8_t* shared_memory() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<uint8_t*>(dynamic_shared_memory);
}

// Shared memory by its 32-bit addresses, for code that saves an addition by folding the start into its own sums.
GPUCRYPTFS_DEVICE uint32_t shared_start() { return __cvta_generic_to_shared(shared_memory()); }
GPUCRYPTFS_DEVICE const void* shared_at(uint32_t address) { return __cvta_shared_to_generic(address); }

GPUCRYPTFS_DEVICE void sync_warp() { __syncwarp(); }
GPUCRYPTFS_DEVICE void sync_block() { __syncthreads(); }

// Bit n is lane n's vote.
GPUCRYPTFS_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

// Shuffles move 32- or 64-bit values within groups of `width` lanes, a power of two.
template <typename T>
GPUCRYPTFS_DEVICE T shuffle(T value, unsigned source, unsigned width = kWarpSize) {
  return __shfl_sync(kAllLanes, value, source, width);
}
template <typename T>
GPUCRYPTFS_DEVICE T shuffle_xor(T value, unsigned mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

// Byte n of the result is the byte of high:low that nibble n of `selector` numbers, from 0 to 7.
GPUCRYPTFS_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

// The upper half of high:low << (shift % 32), and the lower half of high:low >> (shift % 32).
GPUCRYPTFS_DEVICE uint32_t funnel_left(uint32_t low, uint32_t high, unsigned shift) {
  return __funnelshift_l(low, high, shift);
}
GPUCRYPTFS_DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, unsigned shift) {
  return __funnelshift_r(low, high, shift);
}

GPUCRYPTFS_DEVICE uint32_t reverse_bits(uint32_t word) { return __brev(word); }

// `sum` plus the products of the words' matching bytes.
GPUCRYPTFS_DEVICE uint32_t dot_bytes(uint32_t left, uint32_t right, uint32_t sum) { return __dp4a(left, right, sum); }

GPUCRYPTFS_DEVICE uint64_t multiply_wide(uint32_t left, uint32_t right) {
  uint64_t product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(left), "r"(right));
  return product;
}

// Reads shared memory at an address that depends on a secret. All lanes must do so together, and the emulator fails
// the launch if their addresses conflict in a bank.
template <typename T>
GPUCRYPTFS_DEVICE T secret_lookup(const T* address) {
  return *address;
}

#else

// Defined by the emulator.
unsigned thread_index();
unsigned block_size();
unsigned block_index();
unsigned block_count();
uint8_t* shared_memory();
void sync_warp();
void sync_block();
uint32_t ballot(bool vote);
uint64_t exchange(uint64_t value, unsigned source_lane);
void note_secret_lookup(const void* address, size_t size);

inline uint32_t shared_start() { return 0; }
inline const void* shared_at(uint32_t address) { return shared_memory() + address; }

template <typename T>
T value_of_lane(T value, unsigned source_lane) {
  if constexpr (sizeof(T) == sizeof(uint64_t)) {
    return std::bit_cast<T>(exchange(std::bit_cast<uint64_t>(value), source_lane));
  } else {
    return std::bit_cast<T>(static_cast<uint32_t>(exchange(std::bit_cast<uint32_t>(value), source_lane)));
  }
}

template <typename T>
T shuffle(T value, unsigned source, unsigned width = kWarpSize) {
  return value_of_lane(value, thread_index() % kWarpSize / width * width + source % width);
}
template <typename T>
T shuffle_xor(T value, unsigned mask) {
  return value_of_lane(value, (thread_index() ^ mask) % kWarpSize);
}

inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [&](unsigned n) { return (bytes >> (8 * (selector >> (4 * n) & 7)) & 0xff) << (8 * n); };
  return static_cast<uint32_t>(pick(0) | pick(1) | pick(2) | pick(3));
}

inline uint32_t funnel_left(uint32_t low, uint32_t high, unsigned shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) << (shift % 32) >> 32);
}
inline uint32_t funnel_right(uint32_t low, uint32_t high, unsigned shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (shift % 32));
}

inline uint32_t reverse_bits(uint32_t word) {
  word = (word & 0x55555555) << 1 | (word >> 1 & 0x55555555);
  word = (word & 0x33333333) << 2 | (word >> 2 & 0x33333333);
  return __builtin_bswap32((word & 0x0f0f0f0f) << 4 | (word >> 4 & 0x0f0f0f0f));
}

inline uint32_t dot_bytes(uint32_t left, uint32_t right, uint32_t sum) {
  for (unsigned shift = 0; shift < 32; shift += 8) sum += (left >> shift & 0xff) * (right >> shift & 0xff);
  return sum;
}

inline uint64_t multiply_wide(uint32_t left, uint32_t right) { return uint64_t{left} * right; }

template <typename T>
T secret_lookup(const T* address) {
  note_secret_lookup(address, sizeof(T));
  return *address;
}

#endif

GPUCRYPTFS_DEVICE unsigned lane_index() { return thread_index() % kWarpSize; }
GPUCRYPTFS_DEVICE unsigned warp_index() { return thread_index() / kWarpSize; }
GPUCRYPTFS_DEVICE bool any(bool vote) { return ballot(vote) != 0; }
GPUCRYPTFS_DEVICE bool all(bool vote) { return ballot(vote) == kAllLanes; }
GPUCRYPTFS_DEVICE uint32_t swap_bytes(uint32_t word) { return permute_bytes(word, 0, 0x0123); }

}  // namespace gpucryptfs::lanes
