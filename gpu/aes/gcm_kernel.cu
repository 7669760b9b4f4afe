#include "gpu/aes/gcm_kernel.hpp"
#include "gpu/aes/gcm_pages.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs::aes {
namespace {

// 128 registers a thread allow no more.
constexpr unsigned kMostWarps = 16;
// Fewer than two for each scheduler leave it waiting on look-ups, which costs more than the rotations of fewer tables.
constexpr unsigned kEnoughWarps = 8;
// One for each scheduler, so that a small batch spreads out and finishes soon.
constexpr unsigned kFewestWarps = 4;

template <unsigned Tables, Direction Way>
__global__ void __launch_bounds__(kMostWarps* lanes::kWarpSize, 1) gcm_kernel(PageBatch batch) {
  gcm_pages<Tables, Way>(batch);
}

template <Direction Way>
auto kernel_with(unsigned tables) {
  return tables == 4 ? gcm_kernel<4, Way> : tables == 2 ? gcm_kernel<2, Way> : gcm_kernel<1, Way>;
}

auto kernel_for(unsigned tables, Direction direction) {
  return direction == Direction::encrypt ? kernel_with<Direction::encrypt>(tables)
                                         : kernel_with<Direction::decrypt>(tables);
}

}  // namespace

GcmKernel::GcmKernel(const Device& device, size_t shared_limit) : multiprocessors_(device.multiprocessors()) {
  shared_limit = std::min(shared_limit, device.shared_memory_limit());
  tables_ = 4;
  while (tables_ > 1 && gcm_shared_bytes(tables_, kEnoughWarps) > shared_limit) tables_ /= 2;
  most_warps_ = kMostWarps;
  while (most_warps_ > kFewestWarps && gcm_shared_bytes(tables_, most_warps_) > shared_limit) --most_warps_;
  device.make_current();
  for (const Direction direction : {Direction::encrypt, Direction::decrypt}) {
    prepare_kernel(kernel_for(tables_, direction), device.shared_memory_limit());
  }
}

void GcmKernel::enqueue(Stream& stream, Direction direction, const PageBatch& batch) const {
  const unsigned warps = std::clamp(divide_rounding_up(batch.page_count, multiprocessors_), kFewestWarps, most_warps_);
  const unsigned blocks = std::min(divide_rounding_up(batch.page_count, warps), multiprocessors_);
  launch(kernel_for(tables_, direction), {blocks, warps * lanes::kWarpSize, gcm_shared_bytes(tables_, warps)}, stream,
         batch);
}

}  // namespace gpucryptfs::aes
