#include "gpu/runtime/cuda.hpp"
#include "tests/gpu/aes/primitives.hpp"

namespace gpucryptfs::aes {
namespace {

__global__ void probe_kernel(Probe* probe) { answer_probe(*probe); }

}  // namespace

void answer_probe_on_gpu(Probe& probe) {
  static const Device device;
  const DeviceMemory memory(device, sizeof probe);
  Stream stream(device);
  stream.copy(memory.data(), &probe, sizeof probe);
  launch(probe_kernel, {1, lanes::kWarpSize, kProbeSharedBytes}, stream, reinterpret_cast<Probe*>(memory.data()));
  stream.copy(&probe, memory.data(), sizeof probe);
  stream.wait();
}

}  // namespace gpucryptfs::aes
