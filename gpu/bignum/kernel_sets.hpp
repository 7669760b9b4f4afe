// Each of these adds the kernels of one CUDA file. Defined only in builds with CUDA.
#pragma once

#include "gpu/bignum/kernel_catalog.hpp"

namespace gpucryptfs {

void add_double52_kernels(KernelCatalog& catalog);
void add_integer_kernels(KernelCatalog& catalog);
void add_double_modular_kernels(KernelCatalog& catalog);
void add_integer_modular_kernels(KernelCatalog& catalog);
void add_double23_kernels(KernelCatalog& catalog);
void add_rns_kernels(const Device& device, KernelCatalog& catalog);

}  // namespace gpucryptfs
