// RSA on the card. A private key is unsealed there, and is never in host memory.
#pragma once

#include "gpu/aes/page_cipher_gpu.hpp"
#include "gpu/bignum/kernel_catalog.hpp"

namespace gpucryptfs {

// A size for which the catalog has no kernel is a usage error.
//
// All three must outlive the result, which takes at most 64 MiB of the card's memory, as it comes to need it. Key pairs
// are made by OpenSSL. Defined only in builds with CUDA.
std::unique_ptr<RsaEngine> make_gpu_rsa(const Device& device, GpuPageCipher& cipher, const KernelCatalog& kernels);

}  // namespace gpucryptfs
