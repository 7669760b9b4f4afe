// Carries RSA batches of any size through a fixed amount of the card's memory. Defined only in builds with CUDA.
#pragma once

#include <mutex>
#include <optional>

#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

struct RsaBatch {
  const RsaPublicKey& key;
  const uint8_t* crt_values;  // On the card. Null for the public operation.
  ByteView inputs;
  MutableBytes outputs;
  std::span<RsaOutcome> outcomes;
};

// Thread-safe: callers take turns. Its memory is allocated at the first batch, and wiped after each.
class RsaWorkspace {
 public:
  RsaWorkspace(const Device& device, size_t device_bytes) : device_(device), device_bytes_(device_bytes) {}

  void run(const RsaLauncher& launcher, const RsaBatch& batch);

 private:
  struct Resources {
    Resources(const Device& device, size_t device_bytes, size_t staging_bytes)
        : card(device, device_bytes), staging(device, 2 * staging_bytes), stream(device) {}

    DeviceMemory card;
    PinnedMemory staging;  // The host empties and fills one half while the card works on the other.
    Stream stream;
  };

  [[nodiscard]] size_t staging_bytes() const { return device_bytes_ / 8; }
  [[nodiscard]] size_t items_per_round(const RsaLauncher& launcher, const RsaBatch& batch) const;

  const Device& device_;
  size_t device_bytes_;
  std::mutex mutex_;
  std::optional<Resources> resources_;
};

}  // namespace gpucryptfs
