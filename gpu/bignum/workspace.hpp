// Carries batches of any size through a fixed amount of the GPU's memory. Defined only in builds with CUDA.
#pragma once

#include <memory>

#include "common/mutex.hpp"
#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

// A batch that goes to the GPU in rounds. In each call, the round is `count` items from number `first` on.
class StagedBatch {
 public:
  // In bytes. A round's inputs are `shared` and then `input` for each item.
  struct Sizes {
    size_t shared = 0;
    size_t input = 0;
    size_t output = 0;
    size_t scratch = 0;
    bool uses_tables = true;
  };
  // On the GPU, at multiples of 128.
  struct Places {
    const uint8_t* inputs;
    uint8_t* outputs;
    uint8_t* scratch;
    uint32_t* tables;
  };

  virtual ~StagedBatch() = default;

  [[nodiscard]] virtual Sizes sizes() const = 0;
  virtual void fill(size_t first, size_t count, uint8_t* inputs) const = 0;
  virtual void launch(Stream& stream, size_t count, const Places& places) const = 0;
  virtual void deliver(size_t first, size_t count, const uint8_t* outputs) const = 0;
};

// Thread-safe: callers take turns. Its memory is allocated at the first batch, and wiped after each.
class BignumWorkspace {
 public:
  BignumWorkspace(const Device& device, size_t device_bytes);
  ~BignumWorkspace();

  void run(const KernelTraits& kernel, const StagedBatch& batch, size_t count);

 private:
  struct Plan;
  struct Resources;

  [[nodiscard]] size_t staging_bytes() const { return device_bytes_ / 8; }
  [[nodiscard]] Plan plan(const KernelTraits& kernel, const StagedBatch::Sizes& sizes, size_t count) const;

  const Device& device_;
  size_t device_bytes_;
  Mutex mutex_;
  std::unique_ptr<Resources> resources_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
