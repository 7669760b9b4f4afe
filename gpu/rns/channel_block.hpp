// How the threads of a block, one for each channel, share values.
#pragma once

#include "gpu/rns/rns_tables.hpp"

namespace gpucryptfs::bignum {

constexpr unsigned channel_threads_for(unsigned bits) {
  return (channels_for(bits) + lanes::kWarpSize - 1) / lanes::kWarpSize * lanes::kWarpSize;
}
inline constexpr unsigned kMostChannelThreads = channel_threads_for(kMostRnsBits);

// The whole block makes each call together. Threads past the last channel take part, and their values are ignored.
// No address in shared memory depends on a value.
class ChannelBlock {
  struct Shared {
    uint64_t warp_sums[kMostChannelThreads / lanes::kWarpSize];
    uint32_t words[kMostChannelThreads];
    uint32_t candidates[kMostChannelThreads];
  };

 public:
  static constexpr size_t kSharedBytes = sizeof(Shared);

  explicit GPUCRYPTFS_DEVICE ChannelBlock(unsigned channels)
      : shared_(reinterpret_cast<Shared*>(lanes::shared_memory())), channels_(channels), rank_(lanes::thread_index()) {}
  ChannelBlock(const ChannelBlock&) = delete;
  ChannelBlock& operator=(const ChannelBlock&) = delete;
  // Nothing else wipes shared memory.
  GPUCRYPTFS_DEVICE ~ChannelBlock() {
    lanes::sync_block();
    shared_->words[rank_] = 0;
    shared_->candidates[rank_] = 0;
    if (lanes::lane_index() == 0) shared_->warp_sums[lanes::warp_index()] = 0;
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned channels() const { return channels_; }
  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned rank() const { return rank_; }
  [[nodiscard]] GPUCRYPTFS_DEVICE bool has_channel() const { return rank_ < channels_; }

  // Over the channels, modulo 2^64.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint64_t sum(uint64_t value) const {
    if (!has_channel()) value = 0;
#pragma unroll
    for (unsigned mask = 1; mask < lanes::kWarpSize; mask *= 2) value += lanes::shuffle_xor(value, mask);
    lanes::sync_block();
    if (lanes::lane_index() == 0) shared_->warp_sums[lanes::warp_index()] = value;
    lanes::sync_block();
    uint64_t total = 0;
#pragma unroll 1
    for (unsigned warp = 0; warp * lanes::kWarpSize < channels_; ++warp) total += shared_->warp_sums[warp];
    return total;
  }

  // Returns every channel's word, valid until the next call.
  [[nodiscard]] GPUCRYPTFS_DEVICE const uint32_t* gather(uint32_t word) const {
    lanes::sync_block();
    shared_->words[rank_] = word;
    lanes::sync_block();
    return shared_->words;
  }

  // Which of RnsTables::first each channel uses. Set once.
  GPUCRYPTFS_DEVICE void set_candidate(unsigned candidate) const {
    shared_->candidates[rank_] = candidate;
    lanes::sync_block();
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned candidate_of(unsigned channel) const { return shared_->candidates[channel]; }

 private:
  Shared* shared_;
  unsigned channels_;
  unsigned rank_;
};

}  // namespace gpucryptfs::bignum
