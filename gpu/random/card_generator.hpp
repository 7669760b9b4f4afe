// The generator with replaceable inputs, for tests and benchmarks. Defined only in builds with CUDA.
#pragma once

#include <functional>
#include <limits>

#include "common/random.hpp"
#include "gpu/random/generator.hpp"
#include "gpu/random/noise.hpp"

namespace gpucryptfs::rng {

struct GeneratorOptions {
  // Null means the GPU's own. It must outlive the generator.
  NoiseSource* noise = nullptr;
  // Called once for each round of noise.
  std::function<void(MutableBytes)> draw_salt = fill_from_kernel;
  // Told of each launch that writes output, in the order of the output.
  std::function<void(const Split&)> on_output = [](const Split& /*split*/) {};
  size_t shared_limit = std::numeric_limits<size_t>::max();
};

std::unique_ptr<GpuRandom> make_generator(const Device& device, GeneratorOptions options);

// A generator that keeps a copy of its inputs, so that OpenSSL can repeat its work. Not for secrets, nor for threads.
class WitnessedGenerator final : private NoiseSource {
 public:
  explicit WitnessedGenerator(const Device& device, size_t shared_limit = std::numeric_limits<size_t>::max());

  GpuRandom& generator() { return *generator_; }

  // Whether `output` is what OpenSSL makes of the latest call's inputs. That call took a single seed.
  [[nodiscard]] bool confirms(ByteView output) const;

 private:
  void enqueue(Stream& stream, uint8_t* samples) override;

  ContentionNoise noise_;
  PinnedMemory samples_;
  Bytes salt_;
  std::vector<Split> splits_;
  std::unique_ptr<GpuRandom> generator_;
};

}  // namespace gpucryptfs::rng
