#include "gpu/backend.hpp"

#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {

std::unique_ptr<GpuBackend> start_cuda_backend(const HostBuffers& /*buffers*/) {
  throw GpuError("this program was built without the CUDA Toolkit");
}

}  // namespace gpucryptfs
