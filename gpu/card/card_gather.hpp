// Many small copies within a GPU's memory, in one launch. Defined only in builds with CUDA.
#pragma once

#include "gpu/card/card.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

// `copies` is as the GPU sees it, and has at least one.
void enqueue_gather(Stream& stream, const CardCopy* copies, unsigned count);

}  // namespace gpucryptfs
