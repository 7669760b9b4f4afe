// RSA on the card. A private key is unsealed there, and is never in host memory.
#pragma once

#include "gpu/aes/page_cipher_gpu.hpp"
#include "gpu/bignum/rsa.hpp"

namespace gpucryptfs {

// Takes keys of 2048, 3072 and 4096 bits. Any other size is a usage error.
//
// Both must outlive the result, which takes at most 64 MiB of the card's memory, as it comes to need it. Key pairs
// are made by OpenSSL. Defined only in builds with CUDA.
std::unique_ptr<RsaEngine> make_gpu_rsa(const Device& device, GpuPageCipher& cipher);

}  // namespace gpucryptfs
