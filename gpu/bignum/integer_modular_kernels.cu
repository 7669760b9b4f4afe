#include "gpu/bignum/shape_launch.hpp"

void gpucryptfs::add_integer_modular_kernels(KernelCatalog& catalog) {
  bignum::add_shapes(catalog, bignum::IntegerModularShapes{});
}
