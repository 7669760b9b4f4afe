#include "gpu/runtime/cuda.hpp"
#include "tests/gpu/random/lone_drbg.hpp"

namespace gpucryptfs::rng {
namespace {

__global__ void lone_kernel(LoneSeed seed, uint8_t* output, unsigned request_size) {
  make_two_requests(seed, output, request_size);
}

}  // namespace

void make_two_requests_on(const Device& device, const LoneSeed& seed, MutableBytes output) {
  const DeviceMemory memory(device, output.size());
  Stream stream(device);
  launch(lone_kernel, {1, lanes::kWarpSize, output_shared_bytes(1, 1)}, stream, seed, memory.data(), output.size() / 2);
  stream.copy(output.data(), memory.data(), output.size());
  stream.wait();
}

}  // namespace gpucryptfs::rng
