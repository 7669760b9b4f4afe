// Runs of pages, one page at a time.
#pragma once

#include "crypto/page_cipher.hpp"

namespace gpucryptfs::aes {

// One page, less its prefix.
struct Page {
  const PageKey* key;
  uint64_t number;
  uint8_t* iv;
  MutableBytes plain;

  [[nodiscard]] uint8_t* data() const { return iv + kPageIvSize; }
  [[nodiscard]] uint8_t* tag() const { return data() + plain.size(); }
};

// Up to `count` of a run's pages, from its `first` on.
inline PageRun part_of(const PageRun& run, size_t first, size_t count) {
  PageRun part = run;
  part.page_count = std::min(count, run.page_count - first);
  if (first == 0) return part;
  part.first_page += first;
  part.prefix_size = 0;
  part.stored += first * kPageSize;
  part.plain += first * kPageDataSize - run.prefix_size;
  return part;
}

// Calls visit(page, its index in the batch). It touches no page, so the runs may be in the GPU's memory.
template <typename Visit>
void for_each_page(std::span<const PageRun> runs, Visit visit) {
  size_t index = 0;
  for (const PageRun& run : runs) {
    uint8_t* plain = run.plain;
    for (size_t i = 0; i < run.page_count; ++i) {
      const size_t prefix = i == 0 ? run.prefix_size : 0;
      const size_t size = kPageDataSize - prefix;
      visit(Page{run.key, run.first_page + i, run.stored + i * kPageSize + prefix, {plain, size}}, index++);
      plain += size;
    }
  }
}

}  // namespace gpucryptfs::aes
