#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

// Page-aligned host memory for bulk data. It stays out of core dumps, and is wiped on release.
class HostBuffer {
 public:
  virtual ~HostBuffer() = default;

  [[nodiscard]] virtual MutableBytes bytes() const = 0;
};

}  // namespace gpucryptfs
