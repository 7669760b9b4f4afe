// An RSA batch on its way to the GPU and back.
#pragma once

#include "common/random.hpp"
#include "crypto/generator.hpp"
#include "crypto/rsa_key.hpp"
#include "gpu/bignum/workspace.hpp"

namespace gpucryptfs {

struct RsaBatch {
  const RsaPublicKey& key;
  const uint8_t* crt_values;  // On the GPU. Null for the public operation.
  ByteView inputs;
  MutableBytes outputs;
  std::span<RsaOutcome> outcomes;
};

// A round takes the modulus, the squared radix, the inputs and the blinds, and gives the outputs and the outcomes.
class StagedRsaBatch final : public StagedBatch {
 public:
  StagedRsaBatch(const RsaLauncher& launcher, const RsaBatch& batch)
      : launcher_(launcher),
        batch_(batch),
        size_(batch.key.size()),
        is_private_(batch.crt_values != nullptr),
        radix_squared_(power_of_two_modulo(batch.key, 2 * launcher.radix_bits)) {}

  [[nodiscard]] Sizes sizes() const override {
    return {.shared = 2 * size_,
            .input = is_private_ ? size_ + size_ / 2 : size_,
            .output = size_ + sizeof(RsaOutcome),
            .scratch = is_private_ ? size_ : 0,
            .uses_tables = is_private_};
  }

  void fill(size_t first, size_t count, uint8_t* inputs) const override {
    std::ranges::copy(batch_.key.modulus, inputs);
    std::ranges::copy(radix_squared_, inputs + size_);
    uint8_t* blinds = std::copy_n(batch_.inputs.data() + first * size_, count * size_, inputs + 2 * size_);
    // Linux's generator would be too slow to keep up with the GPU.
    if (is_private_) rng::ctr_drbg_on_cpu(kernel_random<Secret<48>>(), rng::kRequestSize, {blinds, count * size_ / 2});
  }

  void launch(Stream& stream, size_t count, const Places& places) const override {
    launcher_.launch(stream, {.count = static_cast<uint32_t>(count),
                              .size = static_cast<uint32_t>(size_),
                              .modulus = places.inputs,
                              .radix_squared = places.inputs + size_,
                              .inputs = places.inputs + 2 * size_,
                              .outputs = places.outputs,
                              .outcomes = reinterpret_cast<RsaOutcome*>(places.outputs + count * size_),
                              .crt_values = batch_.crt_values,
                              .blinds = places.inputs + (2 + count) * size_,
                              .residues = places.scratch,
                              .tables = places.tables});
  }

  void deliver(size_t first, size_t count, const uint8_t* outputs) const override {
    std::copy_n(outputs, count * size_, batch_.outputs.data() + first * size_);
    std::copy_n(reinterpret_cast<const RsaOutcome*>(outputs + count * size_), count, batch_.outcomes.data() + first);
  }

 private:
  const RsaLauncher& launcher_;
  RsaBatch batch_;
  size_t size_;
  bool is_private_;
  Bytes radix_squared_;
};

}  // namespace gpucryptfs
