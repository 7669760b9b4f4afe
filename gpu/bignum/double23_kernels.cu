#include "gpu/bignum/shape_launch.hpp"

void gpucryptfs::add_double23_kernels(KernelCatalog& catalog) { bignum::add_shapes(catalog, bignum::Double23Shapes{}); }
