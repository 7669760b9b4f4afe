// One queue with the memory to carry a chunk of tasks to the GPU and back.
#pragma once

#include "gpu/aes/channel_ring.hpp"
#include "gpu/aes/message_cipher_gpu.hpp"

namespace gpucryptfs::aes {

// A channel takes a task of up to this size whole or not at all.
inline constexpr size_t kSmallestJob = 4 * kKiB;

// For one thread at a time.
class MessageChannel {
 public:
  MessageChannel(std::unique_ptr<JobQueue> queue, const HostBuffers* buffers, const ChunkSizes& sizes);

  // Adds as much of the task, from `offset` on, as the chunk has room for, and returns how much that is. A chunk has
  // one operation and one key size; an empty one always has room. The task's memory is in use until finish or abandon.
  size_t add(const Task& task, size_t offset);
  // Queues the chunk, which is not empty.
  void begin();
  // Waits for the chunk, if there is one, and delivers its results.
  void finish();
  // Waits until the GPU has let go of the caller's memory, and delivers nothing more.
  void abandon() noexcept;

 private:
  static constexpr size_t kMostJobs = 2048;

  [[nodiscard]] MessageJob* jobs() const { return reinterpret_cast<MessageJob*>(jobs_.host); }
  [[nodiscard]] End route_of(ByteView bytes, bool large) const;
  // These arrange for the bytes to travel by their route, and return where the kernel finds or leaves them.
  const uint8_t* place_input(const End& end, ByteView bytes);
  uint8_t* place_output(const End& end, MutableBytes bytes);
  uint8_t* on_card();
  JobQueue::Pinned staging();
  void forget_chunk();

  const std::unique_ptr<JobQueue> queue_;
  const HostBuffers* buffers_;
  const ChunkSizes sizes_;
  // In mapped memory, so that they need no copy of their own.
  const JobQueue::Pinned jobs_;
  // Made at first use. Each has a half for input and a half for output.
  JobQueue::Pinned staging_;
  uint8_t* on_card_ = nullptr;

  // The chunk being built or in flight.
  bool in_use_ = false;
  MessageBatch batch_{};
  size_t size_ = 0;
  size_t staged_size_ = 0;
  std::vector<Move> copies_out_;
  std::vector<Move> staged_out_;
  std::vector<uint8_t*> hash_of_job_;
};

}  // namespace gpucryptfs::aes
