// For builds without CUDA. Others have card_cuda.cpp.
#include "gpu/card/card.hpp"

#include "gpu/runtime/gpu_error.hpp"

#if !GPUCRYPTFS_HAS_CUDA
namespace gpucryptfs {

constexpr const char* kNoCuda = "this build cannot use a GPU's memory; build it again with the CUDA Toolkit";

CardAllocation allocation_holding(const void* /*memory*/) { throw GpuError(kNoCuda); }
std::unique_ptr<Card> open_card(int /*ordinal*/, BytesDone& /*done*/) { throw GpuError(kNoCuda); }

}  // namespace gpucryptfs
#endif
