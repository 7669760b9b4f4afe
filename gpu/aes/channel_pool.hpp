// Keeps several chunks of a call in flight, so that both directions of the bus and the kernels overlap. A channel
// carries one chunk at a time, and has finish(), which waits for it, and abandon(), which lets go of it.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace gpucryptfs::aes {

// What the copy engines carry is cut into this many chunks or more, or the two directions would hardly overlap.
inline constexpr size_t kFewestCopiedChunks = 8;

// Channels are made as they are needed, up to the limit. Thread-safe.
template <typename Channel>
class ChannelPool {
 public:
  explicit ChannelPool(std::function<std::unique_ptr<Channel>()> make) : make_(std::move(make)) {
    idle_.reserve(kMostChannels);
  }

  // Returns null if all are taken and the caller would rather not wait.
  Channel* take(bool wait) {
    std::unique_lock lock(mutex_);
    if (idle_.empty() && all_.size() < kMostChannels) return all_.emplace_back(make_()).get();
    if (wait) given_back_.wait(lock, [this] { return !idle_.empty(); });
    if (idle_.empty()) return nullptr;
    Channel* channel = idle_.back();
    idle_.pop_back();
    return channel;
  }

  void make_all() {
    const std::lock_guard lock(mutex_);
    while (all_.size() < kMostChannels) idle_.push_back(all_.emplace_back(make_()).get());
  }

  void give_back(Channel* channel) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(channel);
    given_back_.notify_one();
  }

 private:
  static constexpr size_t kMostChannels = 16;

  const std::function<std::unique_ptr<Channel>()> make_;
  std::mutex mutex_;  // Guards the lists.
  std::condition_variable given_back_;
  std::vector<std::unique_ptr<Channel>> all_;
  std::vector<Channel*> idle_;
};

// One call's channels, used in turn. It waits only for its first, so calls cannot deadlock.
template <typename Channel>
class ChannelRing {
 public:
  explicit ChannelRing(ChannelPool<Channel>& pool) : pool_(pool) { channels_.reserve(kChannelsPerCall); }
  ChannelRing(const ChannelRing&) = delete;
  ChannelRing& operator=(const ChannelRing&) = delete;
  ~ChannelRing() {
    for (Channel* channel : channels_) {
      channel->abandon();
      pool_.give_back(channel);
    }
  }

  Channel& next_free() {
    if (channels_.size() < kChannelsPerCall) {
      if (Channel* another = pool_.take(channels_.empty())) return *channels_.emplace_back(another);
    }
    channels_.front()->finish();
    std::ranges::rotate(channels_, channels_.begin() + 1);
    return *channels_.back();
  }

  void finish() {
    for (Channel* channel : channels_) channel->finish();
  }

 private:
  static constexpr size_t kChannelsPerCall = 4;

  ChannelPool<Channel>& pool_;
  std::vector<Channel*> channels_;  // The one with the oldest chunk first.
};

}  // namespace gpucryptfs::aes
