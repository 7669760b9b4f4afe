// One CUDA stream with the memory to carry a chunk of pages to the GPU and back. Defined only in builds with CUDA.
#pragma once

#include <optional>
#include <vector>

#include "gpu/aes/channel_ring.hpp"
#include "gpu/aes/page_kernels.hpp"

namespace gpucryptfs::aes {

struct RoutedRun {
  PageRun run;
  End stored;
  End plain;
};

// For one thread at a time.
class PageChannel {
 public:
  static constexpr size_t kMostPages = 2048;
  static constexpr size_t kMostStagedPages = 256;

  PageChannel(const Device& device, const PageKernels& kernel);
  PageChannel(const PageChannel&) = delete;
  PageChannel& operator=(const PageChannel&) = delete;

  // Queues a chunk of 1 to kMostPages pages of one mode, or to kMostStagedPages if any end is staged. Encryption passes
  // `ivs`, and decryption `states`. Their memory and the runs' is in use until finish or abandon.
  void begin(Direction direction, std::span<const RoutedRun> chunk, ByteView ivs, std::span<PageState> states);
  // Waits for the chunk, if there is one, and delivers its results.
  void finish();
  // Waits until the GPU has let go of the caller's memory, and delivers nothing more.
  void abandon() noexcept;

 private:
  // In mapped memory, so that a small chunk costs one call to the driver. A chunk takes the last keys, so that they and
  // its jobs are one range.
  struct Control {
    Key keys[2 * kMostPages];
    PageJob jobs[kMostPages];
    PageState states[kMostPages];
  };
  enum class Role : uint8_t { input, output };

  // Arranges for `bytes` to travel by their route, and returns where the kernel finds or leaves them.
  uint8_t* place(const End& end, uint8_t* start, MutableBytes bytes, Role role, size_t first_page);
  // The chunk in flight, in the Control at `place`.
  [[nodiscard]] PageBatch batch_at(uint8_t* place) const;
  void enqueue_with_copied_control(PageMode mode, Direction direction);
  void forget_chunk();

  const Device& device_;
  const PageKernels& kernel_;
  PinnedMemory control_;
  // Made at first use. Each has a half for input and a half for output.
  std::optional<PinnedMemory> staging_;
  std::optional<DeviceMemory> on_card_;
  std::optional<DeviceMemory> control_on_card_;  // Made at first use.
  Stream stream_;

  // The chunk in flight.
  size_t page_count_ = 0;
  size_t key_count_ = 0;  // Room for this many is set aside, and wiped afterwards.
  std::span<PageState> states_;
  std::vector<PageRun> placed_;
  std::vector<Move> copies_out_;
  std::vector<Move> staged_out_;
};

}  // namespace gpucryptfs::aes
