#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

// Host memory on pages of its own: zero at first, left out of core dumps, and wiped on release.
class HostPages {
 public:
  explicit HostPages(size_t size);
  HostPages(const HostPages&) = delete;
  HostPages& operator=(const HostPages&) = delete;
  ~HostPages();

  [[nodiscard]] MutableBytes bytes() const { return pages_.first(size_); }
  [[nodiscard]] MutableBytes whole_pages() const { return pages_; }

 private:
  MutableBytes pages_;
  size_t size_;
};

}  // namespace gpucryptfs
