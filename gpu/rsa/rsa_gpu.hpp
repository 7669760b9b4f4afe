// RSA on the GPU. A private key is decrypted there, and is never in host memory.
#pragma once

#include "gpu/aes/page_cipher_gpu.hpp"
#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/random/generator.hpp"

namespace gpucryptfs {

// A size for which the catalog has no kernel is a usage error.
//
// All four must outlive the result, which takes at most 80 MiB of the GPU's memory, as it comes to need it, and more
// while it makes keys. Defined only in builds with CUDA.
std::unique_ptr<RsaEngine> make_gpu_rsa(const Device& device, GpuPageCipher& cipher, const KernelCatalog& kernels,
                                        GpuRandom& random);

}  // namespace gpucryptfs
