// The noise source: how long an atomic exchange takes while many warps contend for its address.
#pragma once

#include "crypto/generator.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

// For one thread at a time.
class NoiseSource {
 public:
  virtual ~NoiseSource() = default;

  // Queues the writing of one round, rng::kRoundSize unconditioned samples, to the GPU's memory.
  virtual void enqueue(Stream& stream, uint8_t* samples) = 0;
};

// Defined only in builds with CUDA.
class ContentionNoise final : public NoiseSource {
 public:
  explicit ContentionNoise(const Device& device);

  void enqueue(Stream& stream, uint8_t* samples) override;

 private:
  DeviceMemory contested_;
};

}  // namespace gpucryptfs
