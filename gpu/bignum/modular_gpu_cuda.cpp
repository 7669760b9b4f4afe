#include "gpu/bignum/modular_gpu.hpp"

namespace gpucryptfs {
namespace {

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
