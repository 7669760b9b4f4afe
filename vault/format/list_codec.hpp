// The records and pages of lists, which vouch for what cannot prove itself. docs/format.md gives their bytes.
#pragma once

#include <functional>
#include <optional>

#include "common/digest.hpp"
#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

using ListRecord = std::array<uint8_t, 16>;
// Its first byte is the list's generation.
using ListId = std::array<uint8_t, 16>;
using ListPage = std::array<uint8_t, kPageSize>;

// What a record says. The values are stored.
enum class Listed : uint8_t {
  header = 1,     // That a header counts, although it has format 1 or retired keys.
  place = 2,      // That a claim is proved at a place.
  attribute = 3,  // That an attribute of format 1 belongs to a file.
};

// All that the MAC of a page covers, but for the page and its number.
struct ListShape {
  ListId id{};
  uint64_t page_count = 0;

  [[nodiscard]] uint64_t page_of(const ListRecord& record) const;
};

// `header_key` is that of the list's generation. Hands the pages to `take`, in order.
void encode_list(const ListId& id, std::vector<ListRecord> records, const Key256& header_key,
                 const std::function<void(const ListPage&)>& take);
// The page's records, sorted, or nothing if it fails its check.
std::optional<std::vector<ListRecord>> decode_list_page(const ListShape& shape, uint64_t number, const ListPage& page,
                                                        const Key256& header_key);

}  // namespace gpucryptfs
