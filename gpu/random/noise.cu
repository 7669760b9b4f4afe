#include "gpu/random/noise.hpp"
#include "gpu/runtime/cuda.hpp"
#include "gpu/runtime/lanes.hpp"

namespace gpucryptfs {
namespace {

// An assessment of the entropy holds for one kernel in one shape. Assess any change anew, as docs/random.md describes.
constexpr unsigned kWarpsPerBlock = 4;
static_assert(rng::kRows % kWarpsPerBlock == 0);

// A sample is the low byte of the cycles from one reply to the next.
__global__ void sample_noise(uint32_t* contested, uint32_t* samples) {
  if (lanes::lane_index() != 0) return;
  uint32_t* row = samples + (blockIdx.x * kWarpsPerBlock + lanes::warp_index()) * (rng::kRowSize / 4);
  uint32_t before = clock();
#pragma unroll 1
  for (unsigned word = 0; word < rng::kRowSize / 4; ++word) {
    uint32_t packed = 0;
#pragma unroll
    for (unsigned byte = 0; byte < 4; ++byte) {
      // The reply is always zero. Testing it keeps the clock from being read before it arrives.
      if (atomicExch(contested, 0) != 0) return;
      const uint32_t now = clock();
      packed = lanes::funnel_right(packed, now - before, 8);
      before = now;
    }
    row[word] = packed;
  }
}

}  // namespace

ContentionNoise::ContentionNoise(const Device& device) : contested_(device, sizeof(uint32_t)) {
  Stream stream(device);
  stream.zero(contested_.data(), contested_.size());
  stream.wait();
}

void ContentionNoise::enqueue(Stream& stream, uint8_t* samples) {
  launch(sample_noise, {rng::kRows / kWarpsPerBlock, kWarpsPerBlock * lanes::kWarpSize}, stream,
         reinterpret_cast<uint32_t*>(contested_.data()), reinterpret_cast<uint32_t*>(samples));
}

}  // namespace gpucryptfs
