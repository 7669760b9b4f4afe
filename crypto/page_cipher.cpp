#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

void check_page_runs(std::span<const PageRun> runs, size_t expected_pages) {
  size_t pages = 0;
  for (const PageRun& run : runs) {
    const bool prefix_fits = run.prefix_size % 16 == 0 && run.prefix_size < kPageDataSize;
    if (run.key == nullptr || !prefix_fits) throw std::invalid_argument("a run of pages is malformed");
    pages += run.page_count;
  }
  if (pages != expected_pages) throw std::invalid_argument("a batch needs one IV or one state for each page");
}

}  // namespace gpucryptfs
