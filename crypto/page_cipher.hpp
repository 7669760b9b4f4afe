// Authenticated encryption of stored pages, in batches.
//
//   stored page:  prefix | IV 16 | data | tag 16       4096 bytes in all
//
// The prefix is the caller's and is neither read nor written. The associated data is the page's number, as 8
// big-endian bytes.
#pragma once

#include <memory>

#include "common/secret.hpp"

namespace gpucryptfs {

inline constexpr size_t kPageSize = 4096;
inline constexpr size_t kPageIvSize = 16;
inline constexpr size_t kPageTagSize = 16;
inline constexpr size_t kPageDataSize = kPageSize - kPageIvSize - kPageTagSize;

enum class PageMode : uint8_t {
  aes_256_gcm = 1,
  // CBC with no padding. The tag is GMAC under `mac_key`, with the same IV, of: the number, 8 zero bytes, the data.
  aes_256_cbc = 2,
};

struct PageKey {
  PageMode mode = PageMode::aes_256_gcm;
  Key256 cipher_key;
  Key256 mac_key{};  // For CBC only.
};

// Consecutive pages of one file. The two ends do not overlap, and may have any alignment.
struct PageRun {
  const PageKey* key = nullptr;
  uint64_t first_page = 0;
  size_t page_count = 0;
  // The prefix of the run's first page: a multiple of 16 below kPageDataSize. Its other pages have none.
  size_t prefix_size = 0;
  // page_count * kPageSize bytes.
  uint8_t* stored = nullptr;
  // plain_size() bytes: the pages' data, with nothing between.
  uint8_t* plain = nullptr;

  [[nodiscard]] size_t plain_size() const { return page_count == 0 ? 0 : page_count * kPageDataSize - prefix_size; }
};

// Throws std::invalid_argument unless the runs are well formed and have that many pages.
void check_page_runs(std::span<const PageRun> runs, size_t expected_pages);

enum class PageState : uint8_t {
  intact,
  blank,    // IV, data and tag are all zero: a hole, if the file may have one.
  damaged,  // The tag does not match.
};

// Thread-safe. Calls block until their work is done, and calls from several threads overlap. One that throws leaves
// its input as it was.
class PageCipher {
 public:
  virtual ~PageCipher() = default;

  // `ivs` holds kPageIvSize fresh random bytes for each page, in the order of the runs.
  virtual void encrypt(std::span<const PageRun> runs, ByteView ivs) = 0;

  // Gives one state a page. The plain end receives zeros for a page that is not intact, never unchecked data.
  virtual void decrypt(std::span<const PageRun> runs, std::span<PageState> states) = 0;
};

// By OpenSSL, on the calling thread.
std::unique_ptr<PageCipher> make_cpu_page_cipher();

}  // namespace gpucryptfs
