#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs {

KernelCatalog make_kernel_catalog(const Device& device, RsaBackend wanted) {
  int slowdown = 0;  // 2 on GPUs for data centres, and 32 or 64 on the others.
  check_cuda(cudaDeviceGetAttribute(&slowdown, cudaDevAttrSingleToDoublePrecisionPerfRatio, device.ordinal()),
             "cannot query the GPU");
  KernelCatalog catalog{.wanted = wanted, .multiprocessors = device.multiprocessors(), .fast_doubles = slowdown <= 4};
  add_double52_kernels(catalog);
  add_integer_kernels(catalog);
  add_double_modular_kernels(catalog);
  add_integer_modular_kernels(catalog);
  add_double23_kernels(catalog);
  add_rns_kernels(device, catalog);
  return catalog;
}

}  // namespace gpucryptfs
