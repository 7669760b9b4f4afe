// Launches the page kernels. Defined only in builds with CUDA.
#pragma once

#include <memory>

#include "gpu/aes/page_batch.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs::aes {

// Thread-safe.
class PageKernels {
 public:
  // Takes the fastest forms that fit the GPU's shared memory, or a smaller GPU's if `shared_limit` is less.
  explicit PageKernels(const Device& device, size_t shared_limit = SIZE_MAX);

  // The batch has at least one page, and all its keys are of that mode.
  void enqueue(Stream& stream, PageMode mode, Direction direction, const PageBatch& batch) const;

 private:
  struct Forms;
  std::shared_ptr<const Forms> forms_;
};

}  // namespace gpucryptfs::aes
