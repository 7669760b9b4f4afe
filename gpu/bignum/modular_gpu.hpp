// Modular arithmetic on the GPU.
#pragma once

#include "crypto/modular_engine.hpp"
#include "gpu/bignum/workspace.hpp"

namespace gpucryptfs {

// Both must outlive the result, which takes 64 MiB of the GPU's memory at its first batch. Defined only in builds
// with CUDA.
std::unique_ptr<ModularEngine> make_gpu_modular(const Device& device, const KernelCatalog& kernels);

// Pads the numbers of `work` to the kernel's width: a round's moduli, its left operands, and then its right ones.
class StagedModularWork final : public StagedBatch {
 public:
  StagedModularWork(const ModularLauncher& launcher, const ModularWork& work)
      : launcher_(launcher), work_(work), width_(launcher.bits / 8), size_(work.moduli.size()) {}

  [[nodiscard]] Sizes sizes() const override { return {.input = 3 * width_, .output = width_}; }

  void fill(size_t first, size_t count, uint8_t* inputs) const override {
    for (const ByteView numbers : {work_.moduli.numbers, work_.left, work_.right}) {
      for (size_t i = first; i < first + count; ++i) {
        inputs = std::copy_n(&numbers[i * size_], size_, std::fill_n(inputs, width_ - size_, 0));
      }
    }
  }

  [[nodiscard]] ModularJob job(size_t count, const Places& places) const {
    return {.operation = work_.operation,
            .count = static_cast<uint32_t>(count),
            .bits = static_cast<uint32_t>(work_.moduli.bits),
            .moduli = places.inputs,
            .left = places.inputs + count * width_,
            .right = places.inputs + 2 * count * width_,
            .outputs = places.outputs,
            .tables = places.tables};
  }

  void launch(Stream& stream, size_t count, const Places& places) const override {
    launcher_.launch(stream, job(count, places));
  }

  void deliver(size_t first, size_t count, const uint8_t* outputs) const override {
    for (size_t i = 0; i < count; ++i) {
      std::copy_n(outputs + (i + 1) * width_ - size_, size_, &work_.outputs[(first + i) * size_]);
    }
  }

 private:
  const ModularLauncher& launcher_;
  ModularWork work_;
  size_t width_;
  size_t size_;
};

}  // namespace gpucryptfs
