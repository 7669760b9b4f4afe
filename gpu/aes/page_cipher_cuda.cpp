// Cuts a call of pages into chunks, and chooses how each run travels.
#include "crypto/page_walk.hpp"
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

// The copy engines fill the bus better than a kernel does, but each copy costs a call to the driver and some latency.
constexpr size_t kFewestCopiedPages = 4096;

// Removes up to `most` pages from the front of `rest`, and returns them.
RoutedRun take_pages(RoutedRun& rest, size_t most) {
  RoutedRun front = rest;
  front.run = aes::part_of(rest.run, 0, most);
  rest.run = aes::part_of(rest.run, front.run.page_count, SIZE_MAX);
  if (rest.stored.route == Route::direct) rest.stored.direct += front.run.page_count * kPageSize;
  if (rest.plain.route == Route::direct) rest.plain.direct += front.run.plain_size();
  return front;
}

class CudaPageCipher final : public GpuPageCipher {
 public:
  CudaPageCipher(const Device& device, const HostBuffers* buffers, size_t shared_limit)
      : device_(device), buffers_(buffers), kernels_(device, shared_limit) {}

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
  void make_all_channels() override { pool_.fill(aes::kMostChannels); }

 private:
  enum class Plain : uint8_t { on_host, on_card };

  [[nodiscard]] End route_of(ByteView bytes, size_t page_count, size_t alignment) const {
    uint8_t* mapped = buffers_ == nullptr ? nullptr : buffers_->mapped(bytes);
    if (mapped == nullptr) return {Route::staged};
    if (page_count >= kFewestCopiedPages) return {Route::copied};
    return reinterpret_cast<uintptr_t>(mapped) % alignment == 0 ? End{Route::direct, mapped} : End{Route::staged};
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
      const End stored = route_of({run.stored, run.page_count * kPageSize}, run.page_count, aes::kBlockSize);
      const size_t plain_alignment = encrypting && run.key->mode == PageMode::aes_256_gcm ? 1 : aes::kBlockSize;
      const End plain = plain_place == Plain::on_card
                            ? End{Route::direct, run.plain}
                            : route_of({run.plain, run.plain_size()}, run.page_count, plain_alignment);
      if (stored.route == Route::staged || plain.route == Route::staged) chunk_limit = PageChannel::kMostStagedPages;
      if (stored.route == Route::copied) chunk_limit = std::min(chunk_limit, run.page_count / aes::kFewestCopiedChunks);
      routed.push_back({run, stored, plain});
    }

    device_.make_current();
    aes::ChannelRing ring(pool_);
    std::vector<RoutedRun> chunk;
    size_t done = 0;
    for (auto rest = routed.begin(); rest != routed.end();) {
      chunk.clear();
      size_t count = 0;
      const PageMode mode = rest->run.key->mode;
      while (rest != routed.end() && count < chunk_limit && rest->run.key->mode == mode) {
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
  const aes::PageKernels kernels_;
  Pool<PageChannel> pool_{[this] { return std::make_unique<PageChannel>(device_, kernels_); }};
};

}  // namespace

std::unique_ptr<GpuPageCipher> make_gpu_page_cipher(const Device& device, const HostBuffers* buffers,
                                                    size_t shared_limit) {
  return std::make_unique<CudaPageCipher>(device, buffers, shared_limit);
}

}  // namespace gpucryptfs
