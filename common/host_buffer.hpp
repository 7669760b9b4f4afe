#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

// Host memory for bulk data, on pages of its own: zero at first, left out of core dumps, and wiped on release.
class HostBuffer {
 public:
  explicit HostBuffer(size_t size);
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  virtual ~HostBuffer();

  [[nodiscard]] MutableBytes bytes() const { return pages_.first(size_); }
  [[nodiscard]] MutableBytes whole_pages() const { return pages_; }

 private:
  MutableBytes pages_;
  size_t size_;
};

}  // namespace gpucryptfs
