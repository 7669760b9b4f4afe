// Key generation on a real card. Defined only in builds with CUDA.
#pragma once

#include <memory>

#include "gpu/keygen/keygen.hpp"
#include "gpu/random/generator.hpp"

namespace gpucryptfs {

// Throws a usage error if no kernel makes keys of this size. Both must outlive the result.
std::unique_ptr<KeygenCard> make_keygen_card(const Device& device, GpuRandom& random, size_t bits);

}  // namespace gpucryptfs
