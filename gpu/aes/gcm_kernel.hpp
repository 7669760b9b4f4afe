// Launches the GCM kernel. Defined only in builds with CUDA.
#pragma once

#include "gpu/aes/page_batch.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs::aes {

// Thread-safe.
class GcmKernel {
 public:
  // Takes the fastest form that fits the card's shared memory, or a smaller card's if `shared_limit` is less.
  explicit GcmKernel(const Device& device, size_t shared_limit = SIZE_MAX);

  // The batch has at least one page.
  void enqueue(Stream& stream, Direction direction, const PageBatch& batch) const;

 private:
  unsigned multiprocessors_;
  unsigned tables_ = 0;
  unsigned most_warps_ = 0;
};

}  // namespace gpucryptfs::aes
