#include "gpu/bignum/shape_launch.hpp"

void gpucryptfs::add_integer_kernels(KernelCatalog& catalog) { bignum::add_shapes(catalog, bignum::IntegerShapes{}); }
