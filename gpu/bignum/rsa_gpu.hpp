// RSA on the card. A private key is unsealed there, and is never in host memory.
#pragma once

#include "gpu/aes/page_cipher_gpu.hpp"
#include "gpu/bignum/rsa.hpp"

namespace gpucryptfs {

// Any other size is a usage error there.
constexpr bool gpu_rsa_supports(size_t bits) { return bits == 2048 || bits == 3072 || bits == 4096; }

// Both must outlive the result, which takes at most 64 MiB of the card's memory, as it comes to need it. Key pairs
// are made by OpenSSL. Defined only in builds with CUDA.
std::unique_ptr<RsaEngine> make_gpu_rsa(const Device& device, GpuPageCipher& cipher);

}  // namespace gpucryptfs
