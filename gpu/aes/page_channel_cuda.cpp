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
  key_count_ = 2 * chunk.size();
  const PageBatch described = batch_at(control_.data());
  describe_pages(placed_, ivs, described.jobs, described.keys);
  const PageMode mode = chunk.front().run.key->mode;
  if (std::ranges::any_of(chunk, [](const RoutedRun& run) { return run.stored.route == Route::copied; })) {
    enqueue_with_copied_control(mode, direction);
  } else {
    kernel_.enqueue(stream_, mode, direction, batch_at(control_.mapped()));
  }
  for (const Move& move : copies_out_) stream_.copy(move.to, move.from, move.size);
}

PageBatch PageChannel::batch_at(uint8_t* place) const {
  auto& control = *reinterpret_cast<Control*>(place);
  return {control.jobs, std::end(control.keys) - key_count_, control.states, static_cast<uint32_t>(page_count_)};
}

// While the copy engines fill the bus, a kernel's own small reads across it wait so long that a tenth of the speed is
// lost.
void PageChannel::enqueue_with_copied_control(PageMode mode, Direction direction) {
  static_assert(offsetof(Control, jobs) == sizeof(Control::keys));
  if (!control_on_card_) control_on_card_.emplace(device_, sizeof(Control));
  const PageBatch on_host = batch_at(control_.data());
  const PageBatch on_card = batch_at(control_on_card_->data());
  stream_.copy(on_card.keys, on_host.keys, key_count_ * sizeof(Key) + page_count_ * sizeof(PageJob));
  kernel_.enqueue(stream_, mode, direction, on_card);
  stream_.zero(on_card.keys, key_count_ * sizeof(Key));
  if (direction == Direction::decrypt) stream_.copy(on_host.states, on_card.states, states_.size_bytes());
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
  std::copy_n(batch_at(control_.data()).states, states_.size(), states_.begin());
  forget_chunk();
}

void PageChannel::abandon() noexcept {
  if (placed_.empty()) return;
  stream_.drain();
  control_on_card_.reset();  // Which wipes it. A failure may have come between the keys' copy and their wiping.
  forget_chunk();
}

void PageChannel::forget_chunk() {
  wipe({reinterpret_cast<uint8_t*>(batch_at(control_.data()).keys), key_count_ * sizeof(Key)});
  page_count_ = 0;
  key_count_ = 0;
  placed_.clear();
  copies_out_.clear();
  staged_out_.clear();
}

}  // namespace gpucryptfs::aes
