#include "gpu/card/card_gather.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs {
namespace {

constexpr unsigned kThreads = 256;

// A block takes a copy. Its ends have any alignment, and bytes move far faster than the bus brings them.
__global__ void __launch_bounds__(kThreads) gather_kernel(const CardCopy* copies) {
  __shared__ uint8_t* to;
  __shared__ const uint8_t* from;
  __shared__ size_t size;
  if (threadIdx.x == 0) {  // The list is across the bus.
    const CardCopy copy = copies[blockIdx.x];
    to = copy.to;
    from = copy.from;
    size = copy.size;
  }
  __syncthreads();
  for (size_t i = threadIdx.x; i < size; i += kThreads) to[i] = from == nullptr ? 0 : from[i];
}

}  // namespace

void enqueue_gather(Stream& stream, const CardCopy* copies, unsigned count) {
  launch(gather_kernel, {count, kThreads}, stream, copies);
}

}  // namespace gpucryptfs
