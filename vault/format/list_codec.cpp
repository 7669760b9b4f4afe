#include "vault/format/list_codec.hpp"

#include <algorithm>

#include "common/format_version.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kListMacAt = kPageSize - sizeof(Digest);
constexpr size_t kMostRecordsOnPage = kListMacAt / sizeof(ListRecord);
// Records are spread at random, and at this mean hardly one page in a billion overflows.
constexpr size_t kMeanRecordsOnPage = 170;

Digest mac_of_list_page(const ListShape& shape, uint64_t number, const ListPage& page, const Key256& list_key) {
  std::array<uint8_t, 2 * sizeof(uint64_t)> numbers{};
  store_big_endian(numbers.data(), shape.page_count);
  store_big_endian(&numbers[sizeof(uint64_t)], number);
  return hmac_sha256(list_key, {shape.id, numbers, ByteView(page).first(kListMacAt)});
}

Key256 list_key_of(const Key256& header_key) { return derive_key(header_key, format_label(FormatVersion::v2, "list")); }

bool fits_its_pages(const ListShape& shape, const std::vector<ListRecord>& sorted) {
  for (size_t i = kMostRecordsOnPage; i < sorted.size(); ++i) {
    if (shape.page_of(sorted[i]) == shape.page_of(sorted[i - kMostRecordsOnPage])) return false;
  }
  return true;
}

}  // namespace

uint64_t ListShape::page_of(const ListRecord& record) const {
  return load_big_endian<uint32_t>(record.data()) * page_count >> 32U;
}

void encode_list(const ListId& id, std::vector<ListRecord> records, const Key256& header_key,
                 const std::function<void(const ListPage&)>& take) {
  if (!std::ranges::is_sorted(records)) std::ranges::sort(records);
  records.erase(std::ranges::unique(records).begin(), records.end());
  ListShape shape{id, records.size() / kMeanRecordsOnPage + 1};
  while (!fits_its_pages(shape, records)) shape.page_count += shape.page_count / 16 + 1;

  const Key256 key = list_key_of(header_key);
  auto next = records.begin();
  for (uint64_t number = 0; number < shape.page_count; ++number) {
    ListPage page{};
    for (uint8_t* out = page.data(); next != records.end() && shape.page_of(*next) == number; ++next) {
      out = std::ranges::copy(*next, out).out;
    }
    std::ranges::copy(mac_of_list_page(shape, number, page, key), &page[kListMacAt]);
    take(page);
  }
}

std::optional<std::vector<ListRecord>> decode_list_page(const ListShape& shape, uint64_t number, const ListPage& page,
                                                        const Key256& header_key) {
  const Digest mac = mac_of_list_page(shape, number, page, list_key_of(header_key));
  if (!equal_in_constant_time(mac, ByteView(page).last(sizeof(Digest)))) return std::nullopt;
  std::vector<ListRecord> records;
  records.reserve(kMostRecordsOnPage);
  for (ByteView rest = ByteView(page).first(kListMacAt); !is_all_zero(rest); rest = rest.subspan(sizeof(ListRecord))) {
    std::copy_n(rest.begin(), sizeof(ListRecord), records.emplace_back().begin());
  }
  if (std::ranges::adjacent_find(records, std::greater_equal()) != records.end()) return std::nullopt;
  return records;
}

}  // namespace gpucryptfs
