#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

// Pinning takes milliseconds, which are lost on a buffer that the GPU never sees.
enum class PinTime : uint8_t { with_gpu_running, at_first_use_by_gpu };

// Page-aligned host memory for bulk data. It stays out of core dumps, and is wiped on release.
class HostBuffer {
 public:
  virtual ~HostBuffer() = default;

  [[nodiscard]] virtual MutableBytes bytes() const = 0;
};

}  // namespace gpucryptfs
