// Where plain bytes lie in a stored file. Pure arithmetic.
//
//   page 0:   header | IV | data | tag
//   page n:            IV | data | tag
//   tail:     as many ignored bytes as the last page has in use
#pragma once

#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

// Pages `first` up to, but without, `end`.
struct PageRange {
  uint64_t first = 0;
  uint64_t end = 0;

  [[nodiscard]] uint64_t count() const { return end - first; }
  [[nodiscard]] bool empty() const { return first >= end; }
  [[nodiscard]] bool contains(uint64_t page) const { return first <= page && page < end; }
  [[nodiscard]] bool overlaps(PageRange other) const { return first < other.end && other.first < end; }
};

class Layout {
 public:
  // Keeps every stored offset below 2^63.
  static constexpr uint64_t kMaxPlainSize = uint64_t{1} << 62U;

  explicit Layout(size_t header_size) : header_size_(header_size) {}

  [[nodiscard]] size_t header_size() const { return header_size_; }
  [[nodiscard]] size_t prefix_size(uint64_t page) const { return page == 0 ? header_size_ : 0; }

  [[nodiscard]] uint64_t page_of(uint64_t plain_offset) const { return (plain_offset + header_size_) / kPageDataSize; }
  [[nodiscard]] uint64_t plain_start(uint64_t page) const {
    return page == 0 ? 0 : page * kPageDataSize - header_size_;
  }
  // Of the page's IV, so never of the header.
  [[nodiscard]] uint64_t stored_start(uint64_t page) const { return page * kPageSize + prefix_size(page); }

  [[nodiscard]] uint64_t pages_in_use(uint64_t plain_size) const {
    return plain_size == 0 ? 0 : page_of(plain_size - 1) + 1;
  }
  // The pages that hold any of the plain bytes from `begin` up to `end`, which must be above it.
  [[nodiscard]] PageRange pages_touching(uint64_t begin, uint64_t end) const {
    return {page_of(begin), pages_in_use(end)};
  }

  [[nodiscard]] uint64_t stored_size(uint64_t plain_size) const {
    const uint64_t last_page = plain_size == 0 ? 0 : page_of(plain_size - 1);
    return (last_page + 1) * kPageSize + (plain_size - plain_start(last_page));
  }
  // Also for the sizes that only a crash leaves: no tail, too long a tail, no whole page.
  [[nodiscard]] uint64_t plain_size(uint64_t stored_size) const {
    const uint64_t whole_pages = stored_size / kPageSize;
    if (whole_pages == 0) return 0;
    return std::min(plain_start(whole_pages - 1) + stored_size % kPageSize, plain_start(whole_pages));
  }

 private:
  size_t header_size_;
};

}  // namespace gpucryptfs
