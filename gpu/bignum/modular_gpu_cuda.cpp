#include "gpu/bignum/modular_gpu.hpp"

namespace gpucryptfs {
namespace {

class StagedModularWork final : public StagedBatch {
 public:
  StagedModularWork(const ModularLauncher& launcher, const ModularWork& work)
      : launcher_(launcher), work_(work, launcher.bits / 8) {}

  [[nodiscard]] Sizes sizes() const override { return {.input = 3 * launcher_.bits / 8, .output = launcher_.bits / 8}; }
  void fill(size_t first, size_t count, uint8_t* inputs) const override { work_.fill(first, count, inputs); }
  void launch(Stream& stream, size_t count, const Places& places) const override {
    launcher_.launch(stream, work_.job(count, places));
  }
  void deliver(size_t first, size_t count, const uint8_t* outputs) const override {
    work_.deliver(first, count, outputs);
  }

 private:
  const ModularLauncher& launcher_;
  PaddedModularWork work_;
};

class GpuModular final : public ModularEngine {
 public:
  GpuModular(const Device& device, const KernelCatalog& kernels) : kernels_(kernels), workspace_(device, 64 * kMiB) {}

  void compute(const ModularWork& work) override {
    const ModularLauncher& launcher = kernels_.for_modular(work.operation, work.moduli.bits, work.count());
    workspace_.run(launcher, StagedModularWork(launcher, work), work.count());
  }

 private:
  const KernelCatalog& kernels_;
  BignumWorkspace workspace_;
};

}  // namespace

std::unique_ptr<ModularEngine> make_gpu_modular(const Device& device, const KernelCatalog& kernels) {
  return std::make_unique<GpuModular>(device, kernels);
}

}  // namespace gpucryptfs
