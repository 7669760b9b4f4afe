// Where plain bytes lie in a stored file. Pure arithmetic.
//
//   page 0:   header | IV | data | tag
//   page n:            IV | data | tag
//   tail:     as many ignored bytes as the last page has in use
#pragma once

#include "crypto/page_cipher.hpp"
#include "storage/stored_offset.hpp"

namespace gpucryptfs {

using PlainOffset = Position<struct PlainByteKind>;
using PageNumber = Position<struct PageKind>;

inline constexpr PageNumber kFirstPage{0};
inline constexpr PageNumber kNoPage{UINT64_MAX};

// Pages `first` up to, but without, `end`.
struct PageRange {
  PageNumber first;
  PageNumber end;

  [[nodiscard]] uint64_t count() const { return end - first; }
  [[nodiscard]] bool empty() const { return first >= end; }
  [[nodiscard]] bool contains(PageNumber page) const { return first <= page && page < end; }
  [[nodiscard]] bool overlaps(PageRange other) const { return first < other.end && other.first < end; }
  [[nodiscard]] PageRange within(PageRange other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
  [[nodiscard]] PageRange at_most(uint64_t pages) const { return {first, first + std::min(count(), pages)}; }
};

inline constexpr PageRange kAllPages{kFirstPage, kNoPage};

class Layout {
 public:
  // Keeps every stored offset below 2^63.
  static constexpr PlainOffset kMaxPlainSize{uint64_t{1} << 62U};

  explicit Layout(size_t header_size) : header_size_(header_size) {}

  [[nodiscard]] size_t header_size() const { return header_size_; }
  [[nodiscard]] size_t prefix_size(PageNumber page) const { return page == kFirstPage ? header_size_ : 0; }

  [[nodiscard]] static PageNumber page_of(StoredOffset offset) { return PageNumber(offset.value() / kPageSize); }
  [[nodiscard]] static StoredOffset page_start(PageNumber page) { return StoredOffset(page.value() * kPageSize); }
  [[nodiscard]] StoredOffset iv_start(PageNumber page) const { return page_start(page) + prefix_size(page); }

  [[nodiscard]] PageNumber page_of(PlainOffset offset) const {
    return PageNumber((offset.value() + header_size_) / kPageDataSize);
  }
  [[nodiscard]] PlainOffset plain_start(PageNumber page) const {
    return PlainOffset(page == kFirstPage ? 0 : page.value() * kPageDataSize - header_size_);
  }
  [[nodiscard]] size_t capacity(PageNumber page) const { return kPageDataSize - prefix_size(page); }
  // How many of the bytes before `end` lie in this page.
  [[nodiscard]] size_t bytes_in(PageNumber page, PlainOffset end) const {
    return std::clamp(end, plain_start(page), plain_start(page + 1)) - plain_start(page);
  }
  [[nodiscard]] size_t offset_in_page(PlainOffset offset) const { return offset - plain_start(page_of(offset)); }
  // The first page that holds none of the bytes before `end`.
  [[nodiscard]] PageNumber page_after(PlainOffset end) const {
    return end == PlainOffset(0) ? kFirstPage : page_of(end - 1) + 1;
  }
  // The pages that hold any of the bytes from `begin` up to `end`, which must be above it, and those that hold no
  // others.
  [[nodiscard]] PageRange pages_touching(PlainOffset begin, PlainOffset end) const {
    return {page_of(begin), page_after(end)};
  }
  [[nodiscard]] PageRange pages_within(PlainOffset begin, PlainOffset end) const {
    return {page_after(begin), page_of(end)};
  }

  [[nodiscard]] StoredOffset stored_size(PlainOffset size) const {
    const PageNumber last_page = size == PlainOffset(0) ? kFirstPage : page_of(size - 1);
    return page_start(last_page + 1) + (size - plain_start(last_page));
  }
  // Also for the sizes that only a crash leaves: no tail, too long a tail, no whole page.
  [[nodiscard]] PlainOffset plain_size(StoredOffset size) const {
    const PageNumber tail_page = page_of(size);
    if (tail_page == kFirstPage) return {};
    return std::min(plain_start(tail_page - 1) + (size - page_start(tail_page)), plain_start(tail_page));
  }

 private:
  size_t header_size_;
};

}  // namespace gpucryptfs
