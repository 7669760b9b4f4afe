#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

// Page-aligned host memory for bulk data. It is pinned for as long as its engine has a GPU running, stays out of core
// dumps, and is wiped on release.
class HostBuffer {
 public:
  virtual ~HostBuffer() = default;

  [[nodiscard]] virtual MutableBytes bytes() const = 0;
};

}  // namespace gpucryptfs
