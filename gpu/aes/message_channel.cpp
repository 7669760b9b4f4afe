#include "gpu/aes/message_channel.hpp"

#include <cstring>

#include "common/secret.hpp"
#include "gpu/runtime/host_buffers.hpp"

namespace gpucryptfs::aes {
namespace {

constexpr size_t kCacheLineSize = 128;

}  // namespace

MessageChannel::MessageChannel(std::unique_ptr<JobQueue> queue, const HostBuffers* buffers, const ChunkSizes& sizes)
    : queue_(std::move(queue)),
      buffers_(buffers),
      sizes_(sizes),
      jobs_(queue_->allocate_pinned(kMostJobs * sizeof(MessageJob))) {}

End MessageChannel::route_of(ByteView bytes, bool large) const {
  uint8_t* mapped = buffers_ == nullptr ? nullptr : buffers_->mapped(bytes);
  // Kernels take whole blocks, so the last few bytes of a message need padding.
  const bool ragged_end = bytes.size() <= kSmallestJob && bytes.size() % kBlockSize != 0;
  if (mapped == nullptr || ragged_end) return {Route::staged};
  if (large) return {Route::copied};
  return reinterpret_cast<uintptr_t>(mapped) % kBlockSize == 0 ? End{Route::direct, mapped} : End{Route::staged};
}

size_t MessageChannel::add(const Task& task, size_t offset) {
  const auto key_words = static_cast<uint32_t>(task.key.size() / 4);
  if (in_use_ && (task.operation != batch_.operation || key_words != batch_.key_words)) return 0;
  const bool hashing = task.operation == Operation::ghash;
  const bool large = task.input.size() >= sizes_.smallest_copied_message;
  const size_t left = task.input.size() - offset;
  const End input = route_of(task.input.subspan(offset), large);
  const End output = hashing ? End{Route::direct} : route_of({task.output + offset, left}, large);
  const bool staged = input.route == Route::staged || output.route == Route::staged;
  const size_t job_size = input.route == Route::copied ? sizes_.copied_job : kSmallestJob;

  size_t room = std::min(sizes_.chunk - size_, (kMostJobs - batch_.job_count) * job_size);
  if (staged) room = std::min(room, sizes_.staged - staged_size_);
  if (large) room = std::min(room, round_up(task.input.size() / kFewestCopiedChunks, kSmallestJob));
  size_t size = std::min(left, room);
  if (size < left || (size > kSmallestJob && size % kBlockSize != 0)) size -= size % kSmallestJob;
  if (size == 0 || (large && in_use_)) return 0;

  in_use_ = true;
  const Task part = task.part(offset, size);
  const uint8_t* from = place_input(input, part.input);
  uint8_t* to = hashing ? nullptr : place_output(output, {part.output, size});
  const size_t job_count = batch_.job_count + describe_task(part, job_size, from, to, jobs() + batch_.job_count);
  batch_ = {reinterpret_cast<MessageJob*>(jobs_.mapped), static_cast<uint32_t>(job_count), key_words, task.operation};
  if (hashing) hash_of_job_.resize(job_count, task.output);
  size_ += round_up(size, kCacheLineSize);
  if (staged) staged_size_ += round_up(size, kCacheLineSize);
  return size;
}

uint8_t* MessageChannel::on_card() {
  if (on_card_ == nullptr) on_card_ = queue_->allocate_on_card(2 * sizes_.chunk);
  return on_card_ + size_;
}

JobQueue::Pinned MessageChannel::staging() {
  if (staging_.host == nullptr) staging_ = queue_->allocate_pinned(2 * sizes_.staged);
  return {staging_.host + staged_size_, staging_.mapped + staged_size_};
}

const uint8_t* MessageChannel::place_input(const End& end, ByteView bytes) {
  if (end.route == Route::direct) return end.direct;
  if (end.route == Route::copied) {
    queue_->copy(on_card(), bytes.data(), bytes.size());
    return on_card();
  }
  const JobQueue::Pinned copy = staging();
  std::memcpy(copy.host, bytes.data(), bytes.size());
  std::fill(copy.host + bytes.size(), copy.host + round_up(bytes.size(), kBlockSize), 0);
  return copy.mapped;
}

uint8_t* MessageChannel::place_output(const End& end, MutableBytes bytes) {
  if (end.route == Route::direct) return end.direct;
  if (end.route == Route::copied) {
    copies_out_.push_back({bytes.data(), on_card() + sizes_.chunk, bytes.size()});
    return on_card() + sizes_.chunk;
  }
  staged_out_.push_back({bytes.data(), staging().host + sizes_.staged, bytes.size()});
  return staging().mapped + sizes_.staged;
}

void MessageChannel::begin() {
  queue_->launch(batch_);
  for (const Move& move : copies_out_) queue_->copy(move.to, move.from, move.size);
}

void MessageChannel::finish() {
  if (!in_use_) return;
  queue_->wait();
  for (const Move& move : staged_out_) std::memcpy(move.to, move.from, move.size);
  for (size_t i = 0; i < hash_of_job_.size(); ++i) {
    const auto* share = reinterpret_cast<const uint8_t*>(&jobs()[i].iv);
    std::transform(share, share + kBlockSize, hash_of_job_[i], hash_of_job_[i], std::bit_xor<>());
  }
  forget_chunk();
}

void MessageChannel::abandon() noexcept {
  if (!in_use_) return;
  queue_->drain();
  forget_chunk();
}

void MessageChannel::forget_chunk() {
  wipe({jobs_.host, batch_.job_count * sizeof(MessageJob)});
  in_use_ = false;
  batch_ = {};
  size_ = 0;
  staged_size_ = 0;
  copies_out_.clear();
  staged_out_.clear();
  hash_of_job_.clear();
}

}  // namespace gpucryptfs::aes
