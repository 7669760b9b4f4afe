// Defined only in builds with CUDA.
#pragma once

#include "gpu/runtime/device.hpp"
#include "tools/bench/aes/variant_kernel.hpp"

namespace gpucryptfs::aes {

// Queues nth_variant(n).
void enqueue_variant(const Device& device, Stream& stream, size_t n, const VariantJob& job);

}  // namespace gpucryptfs::aes
