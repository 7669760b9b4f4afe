#include "gpu/backend.hpp"

#include "gpu/bignum/rsa_gpu.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

#if GPUCRYPTFS_HAS_CUDA

namespace {

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(const HostBuffers& buffers, RsaBackend rsa_backend)
      : kernels_(make_kernel_catalog(device_, rsa_backend)),
        pages_(make_gpu_page_cipher(device_, &buffers)),
        rsa_(make_gpu_rsa(device_, *pages_, kernels_, *random_)) {}

  [[nodiscard]] std::string name() const override { return device_.name(); }
  PageCipher& pages() override { return *pages_; }
  MessageCipher& messages() override { throw usage_error("the GPU takes only pages; pass --engine cpu"); }
  RsaEngine& rsa() override { return *rsa_; }
  GpuRandom& random() override { return *random_; }
  Pin pin(MutableBytes memory) override { return pin_for(device_, memory); }

 private:
  Device device_;
  std::unique_ptr<GpuRandom> random_ = make_gpu_random(device_);
  KernelCatalog kernels_;
  std::unique_ptr<GpuPageCipher> pages_;
  std::unique_ptr<RsaEngine> rsa_;
};

}  // namespace

std::unique_ptr<GpuBackend> start_cuda_backend(const HostBuffers& buffers, RsaBackend rsa_backend) {
  return std::make_unique<CudaBackend>(buffers, rsa_backend);
}

#else

std::unique_ptr<GpuBackend> start_cuda_backend(const HostBuffers& /*buffers*/, RsaBackend /*rsa_backend*/) {
  throw GpuError("this program was built without the CUDA Toolkit");
}

#endif

}  // namespace gpucryptfs
