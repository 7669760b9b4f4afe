// Keeps several chunks of a call in flight, so that both directions of the bus and the kernels overlap. A channel
// carries one chunk at a time, and has finish(), which waits for it, and abandon(), which lets go of it.
#pragma once

#include <algorithm>
#include <vector>

#include "common/pool.hpp"

namespace gpucryptfs::aes {

// How one end of a run of pages, or of a message, reaches the kernel.
enum class Route : uint8_t {
  direct,  // The kernel works on it in place: the GPU's own memory, or pinned memory across the bus.
  copied,  // Pinned memory, moved by the copy engines.
  staged,  // Any host memory, moved by the CPU through the channel's pinned memory.
};

struct End {
  Route route;
  uint8_t* direct = nullptr;  // Where the kernel sees that end, if the route is direct.
};

struct Move {
  uint8_t* to;
  const uint8_t* from;
  size_t size;
};

// What the copy engines carry is cut into this many chunks or more, or the two directions would hardly overlap.
inline constexpr size_t kFewestCopiedChunks = 8;

inline constexpr size_t kMostChannels = 16;

// One call's channels, used in turn. It waits only for its first, so calls cannot deadlock.
template <typename Channel>
class ChannelRing {
 public:
  explicit ChannelRing(Pool<Channel>& pool) : pool_(pool) { channels_.reserve(kChannelsPerCall); }
  ChannelRing(const ChannelRing&) = delete;
  ChannelRing& operator=(const ChannelRing&) = delete;
  ~ChannelRing() {
    for (Item& channel : channels_) {
      channel->abandon();
      channel.reset();
    }
  }

  Channel& next_free() {
    if (channels_.size() < kChannelsPerCall) {
      Item another = channels_.empty() ? pool_.take(kMostChannels) : pool_.try_take(kMostChannels);
      if (another) return *channels_.emplace_back(std::move(another));
    }
    channels_.front()->finish();
    std::ranges::rotate(channels_, channels_.begin() + 1);
    return *channels_.back();
  }

  void finish() {
    for (const Item& channel : channels_) channel->finish();
  }

 private:
  using Item = typename Pool<Channel>::Item;
  static constexpr size_t kChannelsPerCall = 4;

  Pool<Channel>& pool_;
  std::vector<Item> channels_;  // The one with the oldest chunk first.
};

}  // namespace gpucryptfs::aes
