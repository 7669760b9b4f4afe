#include "gpu/bignum/shape_launch.hpp"

namespace gpucryptfs {

void add_double23_kernels(KernelCatalog& catalog) { bignum::add_shapes<bignum::OnCard>(catalog, bignum::RsaShapes{}); }

}  // namespace gpucryptfs
