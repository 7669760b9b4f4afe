#include "common/openssl.hpp"
#include "gpu/bignum/workspace.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs {
namespace {

// Where things are in one round of up to `capacity` items. The inputs come first. What lies before `scratch` is in
// the same place in staging memory.
struct Layout {
  Layout(const KernelTraits& kernel, const StagedBatch::Sizes& sizes, size_t capacity)
      : outputs(round_up(sizes.shared + capacity * sizes.input, 128)),
        scratch(round_up(outputs + capacity * sizes.output, 128)),
        tables(round_up(scratch + capacity * sizes.scratch, 128)),
        end(tables + (sizes.uses_tables ? round_up(capacity * kernel.threads_per_item, kRsaBlockSize) : 0) *
                         kernel.table_bytes_per_thread) {}

  size_t outputs, scratch, tables, end;
};

using Event = Owned<CUevent_st, cudaEventDestroy>;

Event make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming),
             "cannot make a GPU event");
  return Event(event);
}

// Part of a batch, on its way through one half of the staging memory.
struct Round {
  uint8_t* staging;
  cudaEvent_t done;
  size_t first = 0;
  size_t count = 0;
};

}  // namespace

struct BignumWorkspace::Resources {
  Resources(const Device& device, size_t device_bytes, size_t staging_bytes)
      : card(device, device_bytes), staging(device, 2 * staging_bytes), stream(device) {}

  DeviceMemory card;
  PinnedMemory staging;  // The host empties and fills one half while the card works on the other.
  std::array<Event, 2> events{make_event(), make_event()};
  Stream stream;
};

BignumWorkspace::BignumWorkspace(const Device& device, size_t device_bytes)
    : device_(device), device_bytes_(device_bytes) {}
BignumWorkspace::~BignumWorkspace() = default;

// Every item takes the same time, so a round is best when each multiprocessor has as many blocks as it can run at once.
size_t BignumWorkspace::items_per_round(const KernelTraits& kernel, const StagedBatch::Sizes& sizes,
                                        size_t count) const {
  const size_t one_block_each =
      std::max<size_t>(1, device_.multiprocessors() * kRsaBlockSize / kernel.threads_per_item);
  for (size_t items = std::min(one_block_each * kernel.resident_blocks, count); items > 0;) {
    const Layout layout(kernel, sizes, items);
    if (layout.end <= device_bytes_ && layout.scratch <= staging_bytes()) return items;
    const size_t step = items > one_block_each ? one_block_each : 1;
    items = (items - 1) / step * step;
  }
  throw std::logic_error("a workspace has no room for one item");
}

void BignumWorkspace::run(const KernelTraits& kernel, const StagedBatch& batch, size_t count) {
  if (count == 0) return;
  const StagedBatch::Sizes sizes = batch.sizes();
  const size_t capacity = items_per_round(kernel, sizes, count);
  const Layout layout(kernel, sizes, capacity);

  const std::scoped_lock lock(mutex_);
  device_.make_current();
  if (!resources_) resources_ = std::make_unique<Resources>(device_, device_bytes_, staging_bytes());
  Stream& stream = resources_->stream;
  uint8_t* const card = resources_->card.data();
  uint8_t* const staging = resources_->staging.data();
  const auto queue = [&](const Round& round) {
    batch.fill(round.first, round.count, round.staging);
    stream.copy(card, round.staging, sizes.shared + round.count * sizes.input);
    batch.launch(
        stream, round.count,
        {card, card + layout.outputs, card + layout.scratch, reinterpret_cast<uint32_t*>(card + layout.tables)});
    stream.copy(round.staging + layout.outputs, card + layout.outputs, round.count * sizes.output);
    if (round.first + round.count == count) stream.zero(card, layout.end);
    check_cuda(cudaEventRecord(round.done, stream.get()), "the GPU failed");
  };
  const auto finish = [&](const Round& round) {
    check_cuda(cudaEventSynchronize(round.done), "the GPU failed");
    batch.deliver(round.first, round.count, round.staging + layout.outputs);
  };
  try {
    // The next round is queued before the running one ends, so that the card never waits for the host to wake.
    Round running{staging + layout.scratch, resources_->events[0].get()};
    for (Round next{staging, resources_->events[1].get()}; next.first < count;) {
      next.count = std::min(capacity, count - next.first);
      queue(next);
      if (running.count != 0) finish(running);
      std::swap(running, next);
      next.first = running.first + running.count;
    }
    finish(running);
  } catch (...) {
    resources_.reset();  // Which waits for the card, and wipes.
    throw;
  }
  wipe({staging, (count > capacity ? 2 : 1) * layout.scratch});
}

}  // namespace gpucryptfs
