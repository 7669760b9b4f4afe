// Cuts a call into chunks, and keeps several in flight so that both directions of the bus and the kernels overlap.
#include <condition_variable>

#include "gpu/aes/page_channel.hpp"
#include "gpu/aes/page_cipher_gpu.hpp"
#include "gpu/runtime/host_buffers.hpp"

namespace gpucryptfs {
namespace {

using aes::Direction;
using aes::End;
using aes::PageChannel;
using aes::Route;
using aes::RoutedRun;

// A channel holds at most 2.1 MiB of pinned memory and 8 MiB on the card.
constexpr size_t kMostChannels = 12;
constexpr size_t kChannelsPerCall = 4;
// The copy engines fill the bus better than a kernel does, but each copy costs a call to the driver and some latency.
constexpr size_t kFewestCopiedPages = 2048;

// Channels are made as they are needed, up to the limit.
class ChannelPool {
 public:
  ChannelPool(const Device& device, size_t shared_limit) : device_(device), kernel_(device, shared_limit) {
    idle_.reserve(kMostChannels);
  }

  // Returns null if all are taken and the caller would rather not wait.
  PageChannel* take(bool wait) {
    std::unique_lock lock(mutex_);
    if (idle_.empty() && all_.size() < kMostChannels) {
      return all_.emplace_back(std::make_unique<PageChannel>(device_, kernel_)).get();
    }
    if (wait) given_back_.wait(lock, [this] { return !idle_.empty(); });
    if (idle_.empty()) return nullptr;
    PageChannel* channel = idle_.back();
    idle_.pop_back();
    return channel;
  }

  void give_back(PageChannel* channel) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(channel);
    given_back_.notify_one();
  }

 private:
  const Device& device_;
  const aes::GcmKernel kernel_;
  std::mutex mutex_;  // Guards the lists.
  std::condition_variable given_back_;
  std::vector<std::unique_ptr<PageChannel>> all_;
  std::vector<PageChannel*> idle_;
};

// One call's channels, used in turn. It waits only for its first, so calls cannot deadlock.
class ChannelRing {
 public:
  explicit ChannelRing(ChannelPool& pool) : pool_(pool) { channels_.reserve(kChannelsPerCall); }
  ChannelRing(const ChannelRing&) = delete;
  ChannelRing& operator=(const ChannelRing&) = delete;
  ~ChannelRing() {
    for (PageChannel* channel : channels_) {
      channel->abandon();
      pool_.give_back(channel);
    }
  }

  PageChannel& next_free() {
    if (channels_.size() < kChannelsPerCall) {
      if (PageChannel* another = pool_.take(channels_.empty())) return *channels_.emplace_back(another);
    }
    channels_.front()->finish();
    std::ranges::rotate(channels_, channels_.begin() + 1);
    return *channels_.back();
  }

  void finish() {
    for (PageChannel* channel : channels_) channel->finish();
  }

 private:
  ChannelPool& pool_;
  std::vector<PageChannel*> channels_;  // The one with the oldest chunk first.
};

// Removes up to `most` pages from the front of `rest`, and returns them.
RoutedRun take_pages(RoutedRun& rest, size_t most) {
  RoutedRun front = rest;
  front.run.page_count = std::min(most, rest.run.page_count);
  const size_t stored_size = front.run.page_count * kPageSize;
  const size_t plain_size = front.run.plain_size();
  rest.run.first_page += front.run.page_count;
  rest.run.page_count -= front.run.page_count;
  rest.run.prefix_size = 0;
  rest.run.stored += stored_size;
  rest.run.plain += plain_size;
  if (rest.stored.route == Route::direct) rest.stored.direct += stored_size;
  if (rest.plain.route == Route::direct) rest.plain.direct += plain_size;
  return front;
}

class CudaPageCipher final : public GpuPageCipher {
 public:
  CudaPageCipher(const Device& device, const HostBuffers* buffers, size_t shared_limit)
      : device_(device), buffers_(buffers), pool_(device, shared_limit) {}

  void encrypt(std::span<const PageRun> runs, ByteView ivs) override {
    process(Direction::encrypt, runs, Plain::on_host, ivs, {});
  }
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    process(Direction::decrypt, runs, Plain::on_host, {}, states);
  }
  void encrypt_from_device(std::span<const PageRun> runs, ByteView ivs) override {
    process(Direction::encrypt, runs, Plain::on_card, ivs, {});
  }
  void decrypt_to_device(std::span<const PageRun> runs, std::span<PageState> states) override {
    process(Direction::decrypt, runs, Plain::on_card, {}, states);
  }

 private:
  enum class Plain : uint8_t { on_host, on_card };

  [[nodiscard]] End route_of(ByteView bytes, size_t page_count) const {
    uint8_t* mapped = buffers_ == nullptr ? nullptr : buffers_->mapped(bytes);
    if (mapped == nullptr) return {Route::staged};
    if (page_count >= kFewestCopiedPages) return {Route::copied};
    return reinterpret_cast<uintptr_t>(mapped) % aes::kBlockSize == 0 ? End{Route::direct, mapped} : End{Route::staged};
  }

  void process(Direction direction, std::span<const PageRun> runs, Plain plain_place, ByteView ivs,
               std::span<PageState> states) {
    const bool encrypting = direction == Direction::encrypt;
    check_page_runs(runs, encrypting ? ivs.size() / kPageIvSize : states.size());

    std::vector<RoutedRun> routed;
    routed.reserve(runs.size());
    size_t chunk_limit = PageChannel::kMostPages;
    for (const PageRun& run : runs) {
      if (run.page_count == 0) continue;
      const End stored = route_of({run.stored, run.page_count * kPageSize}, run.page_count);
      const End plain = plain_place == Plain::on_card ? End{Route::direct, run.plain}
                                                      : route_of({run.plain, run.plain_size()}, run.page_count);
      if (stored.route == Route::staged || plain.route == Route::staged) chunk_limit = PageChannel::kMostStagedPages;
      routed.push_back({run, stored, plain});
    }

    device_.make_current();
    ChannelRing ring(pool_);
    std::vector<RoutedRun> chunk;
    size_t done = 0;
    for (auto rest = routed.begin(); rest != routed.end();) {
      chunk.clear();
      size_t count = 0;
      while (rest != routed.end() && count < chunk_limit) {
        count += chunk.emplace_back(take_pages(*rest, chunk_limit - count)).run.page_count;
        if (rest->run.page_count == 0) ++rest;
      }
      ring.next_free().begin(direction, chunk, encrypting ? ivs.subspan(done * kPageIvSize, count * kPageIvSize) : ivs,
                             encrypting ? states : states.subspan(done, count));
      done += count;
    }
    ring.finish();
  }

  const Device& device_;
  const HostBuffers* buffers_;
  ChannelPool pool_;
};

}  // namespace

std::unique_ptr<GpuPageCipher> make_gpu_page_cipher(const Device& device, const HostBuffers* buffers,
                                                    size_t shared_limit) {
  return std::make_unique<CudaPageCipher>(device, buffers, shared_limit);
}

}  // namespace gpucryptfs
