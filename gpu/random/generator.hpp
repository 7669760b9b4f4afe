// Random bytes made on the GPU: SP 800-90A's AES-256 CTR_DRBG, seeded from the GPU's noise and the kernel's bytes.
#pragma once

#include <memory>

#include "common/bytes.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {

class Device;
class Stream;

// The noise source failed a health test, and its generator gives nothing more.
class NoiseError : public GpuError {
 public:
  using GpuError::GpuError;
};

// Thread-safe. Every call takes a new seed, from fresh kernel bytes and fresh noise that has passed its health tests,
// or throws a NoiseError. Gathering the noise is slow, so ask for much at a time.
class GpuRandom {
 public:
  virtual ~GpuRandom() = default;

  // Fills the GPU's memory, at a 16-byte boundary, after the work queued on `stream`, and waits for it. Neither the
  // output nor its seed reaches the host.
  virtual void fill_device(Stream& stream, uint8_t* device_memory, size_t size) = 0;

  // Any host memory. The first call runs the start-up tests, even if it asks for nothing.
  virtual void fill(MutableBytes output) = 0;
};

// Does no work on the GPU before the first call. Defined only in builds with CUDA.
std::unique_ptr<GpuRandom> make_gpu_random(const Device& device);

}  // namespace gpucryptfs
