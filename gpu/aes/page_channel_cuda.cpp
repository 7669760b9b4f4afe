#include <cstring>

#include "gpu/aes/page_channel.hpp"

namespace gpucryptfs::aes {
namespace {

// A few pages come back sooner than a sleeping thread wakes, and polling for them costs it no more than sleeping does.
constexpr size_t kMostPolledPages = 8;
constexpr std::chrono::microseconds kPollTime{50};
// A batch of about 1 MiB is back after one nap, to which the kernel's timers add 50 µs. Against being woken by the
// driver, that gave four writers through a mount a sixth more speed for a tenth less CPU time.
constexpr size_t kFewestNappedPages = 96;
constexpr size_t kMostNappedPages = 384;
constexpr std::chrono::microseconds kNap{60};

}  // namespace

PageChannel::PageChannel(const Device& device, const PageKernels& kernel)
    : device_(device), kernel_(kernel), control_(device, sizeof(Control)), stream_(device) {}

void PageChannel::begin(Direction direction, std::span<const RoutedRun> chunk, ByteView ivs,
                        std::span<PageState> states) {
  const bool encrypting = direction == Direction::encrypt;
  states_ = states;
  for (const auto& [run, stored, plain] : chunk) {
    const MutableBytes stored_bytes{run.stored + run.prefix_size, run.page_count * kPageSize - run.prefix_size};
    PageRun& placed = placed_.emplace_back(run);
    placed.stored = place(stored, run.stored, stored_bytes, encrypting ? Role::output : Role::input, page_count_);
    placed.plain =
        place(plain, run.plain, {run.plain, run.plain_size()}, encrypting ? Role::input : Role::output, page_count_);
    page_count_ += run.page_count;
  }
  key_count_ = describe_pages(placed_, ivs, control().jobs, control().keys);
  auto& mapped = *reinterpret_cast<Control*>(control_.mapped());
  kernel_.enqueue(stream_, chunk.front().run.key->mode, direction,
                  {mapped.jobs, mapped.keys, mapped.states, static_cast<uint32_t>(page_count_)});
  for (const Move& move : copies_out_) stream_.copy(move.to, move.from, move.size);
}

uint8_t* PageChannel::place(const End& end, uint8_t* start, MutableBytes bytes, Role role, size_t first_page) {
  if (end.route == Route::direct) return end.direct;
  const size_t half = (end.route == Route::copied ? kMostPages : kMostStagedPages) * kPageSize;
  const size_t offset = (role == Role::output ? half : 0) + first_page * kPageSize;
  const size_t prefix_size = bytes.data() - start;

  if (end.route == Route::copied) {
    if (!on_card_) on_card_.emplace(device_, 2 * half);
    uint8_t* copy = on_card_->data() + offset + prefix_size;
    if (role == Role::input) {
      stream_.copy(copy, bytes.data(), bytes.size());
    } else {
      copies_out_.push_back({bytes.data(), copy, bytes.size()});
    }
    return on_card_->data() + offset;
  }

  if (!staging_) staging_.emplace(device_, 2 * half);
  uint8_t* copy = staging_->data() + offset + prefix_size;
  if (role == Role::input) {
    std::memcpy(copy, bytes.data(), bytes.size());
  } else {
    staged_out_.push_back({bytes.data(), copy, bytes.size()});
  }
  return staging_->mapped() + offset;
}

void PageChannel::finish() {
  if (page_count_ == 0) return;
  if (page_count_ >= kFewestNappedPages && page_count_ <= kMostNappedPages) {
    stream_.wait_in_naps(kNap);
  } else {
    stream_.wait(page_count_ <= kMostPolledPages ? kPollTime : std::chrono::microseconds{});
  }
  for (const Move& move : staged_out_) std::memcpy(move.to, move.from, move.size);
  std::copy_n(control().states, states_.size(), states_.begin());
  forget_chunk();
}

void PageChannel::abandon() noexcept {
  if (placed_.empty()) return;
  stream_.drain();
  forget_chunk();
}

void PageChannel::forget_chunk() {
  wipe({reinterpret_cast<uint8_t*>(control().keys), key_count_ * sizeof(Key)});
  page_count_ = 0;
  key_count_ = 0;
  placed_.clear();
  copies_out_.clear();
  staged_out_.clear();
}

}  // namespace gpucryptfs::aes
