#pragma once

#include <functional>
#include <memory>

#include "gpu/aes/message_batch.hpp"

namespace gpucryptfs {

class Device;
class HostBuffers;

namespace aes {

// What the message cipher needs of a GPU: one stream, and memory that is wiped when the queue goes. For one thread at
// a time. Every failure is a GpuError.
class JobQueue {
 public:
  struct Pinned {
    uint8_t* host = nullptr;
    uint8_t* mapped = nullptr;  // Where kernels see it.
  };

  virtual ~JobQueue() = default;

  virtual Pinned allocate_pinned(size_t size) = 0;
  virtual uint8_t* allocate_on_card(size_t size) = 0;

  // These queue their work.
  virtual void copy(uint8_t* to, const uint8_t* from, size_t size) = 0;
  virtual void launch(const MessageBatch& batch) = 0;

  virtual void wait() = 0;
  // For clean-up: waits, and ignores failure.
  virtual void drain() noexcept = 0;
};

// How a call is cut up. The first three are multiples of 4 KiB.
struct ChunkSizes {
  size_t chunk = 8 * kMiB;
  // Of a chunk that the CPU copies to and from pinned memory.
  size_t staged = kMiB;
  // A warp's share of what the copy engines move.
  size_t copied_job = 16 * kKiB;
  // The copy engines fill the bus better than a kernel does, but each copy costs a call to the driver and some latency.
  size_t smallest_copied_message = 16 * kMiB;
};

std::unique_ptr<MessageCipher> make_queued_message_cipher(std::function<std::unique_ptr<JobQueue>()> make_queue,
                                                          const HostBuffers* buffers, const ChunkSizes& sizes);

}  // namespace aes

// Memory from `buffers` is used in place; any other goes through pinned staging. `shared_limit` makes the GPU act
// as one with less shared memory. A failure of the GPU is a GpuError. Defined only in builds with CUDA.
std::unique_ptr<MessageCipher> make_gpu_message_cipher(const Device& device, const HostBuffers* buffers = nullptr,
                                                       size_t shared_limit = SIZE_MAX,
                                                       const aes::ChunkSizes& sizes = {});

}  // namespace gpucryptfs
