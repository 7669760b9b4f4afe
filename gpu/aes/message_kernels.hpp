// Launches the message kernels. Defined only in builds with CUDA.
#pragma once

#include <memory>

#include "gpu/aes/message_batch.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs::aes {

// Thread-safe.
class MessageKernels {
 public:
  // Takes the fastest forms that fit the GPU's shared memory, or a smaller GPU's if `shared_limit` is less.
  explicit MessageKernels(const Device& device, size_t shared_limit = SIZE_MAX);

  // The batch has at least one job.
  void enqueue(Stream& stream, const MessageBatch& batch) const;

 private:
  struct Forms;
  std::shared_ptr<const Forms> forms_;
};

}  // namespace gpucryptfs::aes
