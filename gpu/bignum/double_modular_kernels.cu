#include "gpu/bignum/shape_launch.hpp"

void gpucryptfs::add_double_modular_kernels(KernelCatalog& catalog) {
  bignum::add_shapes(catalog, bignum::DoubleModularShapes{});
}
