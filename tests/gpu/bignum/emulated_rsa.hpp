// The RSA kernels' own source, run by the lane emulator.
#pragma once

#include "gpu/aes/page_cipher.hpp"
#include "gpu/bignum/rsa.hpp"

namespace gpucryptfs {

// Which of a size's two shapes to use, whatever the batch.
enum class Teams : uint8_t { narrow, wide };

std::unique_ptr<RsaEngine> make_emulated_rsa(PageCipher& cipher, Teams teams);

}  // namespace gpucryptfs
