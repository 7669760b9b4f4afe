#include "common/descriptor.hpp"
#include "tools/bench/aes/pipeline.hpp"

namespace gpucryptfs::aes {
namespace {

constexpr size_t kJobSize = 16 * kKiB;
constexpr std::string_view kFileName = "the benchmark's file";
// Completion out of order has to poll, so completion in order does too.
constexpr std::chrono::seconds kPollTime{1};

}  // namespace

BenchPipeline::Slot::Slot(const Device& device, const PipelineShape& shape, bool with_files)
    : jobs(device, shape.chunk / kJobSize * sizeof(MessageJob)),
      on_card(device, 2 * shape.chunk),
      staging(with_files ? 2 * shape.chunk : 0),
      stream(device) {
  if (with_files && shape.pinned) pin = pin_for(device, staging.whole_pages());
}

BenchPipeline::BenchPipeline(const Device& device, const PipelineShape& shape, const Task& task, PipelineFiles files)
    : shape_(shape), task_(task), files_(files), kernels_(device) {
  for (size_t i = 0; i < shape.streams; ++i) slots_.emplace_back(device, shape, with_files());
}

void BenchPipeline::run() {
  next_offset_ = 0;
  for (Slot& slot : slots_) reload(slot);
  while (!loading_.empty() || !on_card_.empty()) {
    issue_loaded();
    if (!on_card_.empty()) reload(take_finished());
  }
  for (Slot& slot : slots_) {
    if (slot.io.valid()) slot.io.get();
  }
}

void BenchPipeline::reload(Slot& slot) {
  const std::optional<size_t> finished = std::exchange(slot.offset, std::nullopt);
  if (next_offset_ < task_.input.size()) {
    slot.offset = std::exchange(next_offset_, next_offset_ + shape_.chunk);
    loading_.push_back(&slot);
  }
  if (!with_files()) return;
  const auto work = [this, finished, next = slot.offset, staging = slot.staging.bytes()] {
    if (finished && has(PipelineShape::write))
      write_fully_at(files_.output, *finished, staging.last(shape_.chunk), kFileName);
    if (next && has(PipelineShape::read)) read_fully_at(files_.input, *next, staging.first(shape_.chunk), kFileName);
  };
  if (shape_.blocking_io) return work();
  slot.io = std::async(std::launch::async, work);
}

void BenchPipeline::issue_loaded() {
  // Breadth first needs a whole wave of free streams.
  if (shape_.breadth_first && !on_card_.empty()) return;
  std::vector<Slot*> ready;
  for (; !loading_.empty(); loading_.pop_front()) {
    std::future<void>& io = loading_.front()->io;
    if (io.valid()) {
      const bool must_wait = shape_.breadth_first || (ready.empty() && on_card_.empty());
      if (!must_wait && io.wait_for(std::chrono::seconds(0)) != std::future_status::ready) break;
      io.get();
    }
    ready.push_back(loading_.front());
  }
  constexpr std::array kStages{PipelineShape::copy_in, PipelineShape::kernel, PipelineShape::copy_out};
  for (size_t i = 0; i < ready.size() * kStages.size(); ++i) {
    if (shape_.breadth_first) {
      issue(*ready[i % ready.size()], kStages[i / ready.size()]);
    } else {
      issue(*ready[i / kStages.size()], kStages[i % kStages.size()]);
    }
  }
  on_card_.insert(on_card_.end(), ready.begin(), ready.end());
}

void BenchPipeline::issue(Slot& slot, PipelineShape::Stage stage) {
  if (!has(stage)) return;
  const size_t size = shape_.chunk;
  const Task part = task_.part(slot.offset.value_or(0), size);
  uint8_t* staging = slot.staging.bytes().data();
  uint8_t* on_card = slot.on_card.data();
  if (stage == PipelineShape::copy_in) {
    slot.stream.copy(on_card, with_files() ? staging : part.input.data(), size);
  } else if (stage == PipelineShape::kernel) {
    const size_t count =
        describe_task(part, kJobSize, on_card, on_card + size, reinterpret_cast<MessageJob*>(slot.jobs.data()));
    kernels_.enqueue(slot.stream, {reinterpret_cast<MessageJob*>(slot.jobs.mapped()), static_cast<uint32_t>(count),
                                   static_cast<uint32_t>(part.key.size() / 4), part.operation});
  } else {
    slot.stream.copy(with_files() ? staging + size : part.output, on_card + size, size);
  }
}

BenchPipeline::Slot& BenchPipeline::take_finished() {
  auto found = on_card_.begin();
  if (shape_.out_of_order) {
    while (!(*found)->stream.is_idle()) {
      if (++found == on_card_.end()) found = on_card_.begin();
    }
  } else {
    (*found)->stream.wait(kPollTime);
  }
  Slot& slot = **found;
  on_card_.erase(found);
  return slot;
}

}  // namespace gpucryptfs::aes
