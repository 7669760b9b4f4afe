// The pages of lists.
#include "tests/fuzz/targets.hpp"
#include "vault/format/list_codec.hpp"

namespace gpucryptfs {
namespace {

constexpr ListShape kFuzzedList{{1, 2, 3}, 1};
constexpr size_t kFuzzedListBytes = kPageSize - sizeof(Digest);

std::vector<Bytes> list_page_seeds() {
  std::vector<Bytes> seeds;
  for (const uint8_t count : {0, 3, 169}) {
    std::vector<ListRecord> records;
    for (uint8_t i = 1; i <= count; ++i) records.push_back({i, 7});
    encode_list(kFuzzedList.id, records, Key256(), [&](const ListPage& page) { seeds.push_back(copy_of(page)); });
  }
  return seeds;
}

// The input gets the right MAC, as from someone who has an old password.
void run_list_page(ByteView input) {
  ListPage page{};
  std::copy_n(input.begin(), std::min(input.size(), page.size()), page.begin());
  const Bytes numbers{0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0};
  const Digest mac = hmac_sha256(derive_key(Key256(), "gpucryptfs 2 list"),
                                 {kFuzzedList.id, numbers, ByteView(page).first(kFuzzedListBytes)});
  const bool was_authentic = std::ranges::equal(mac, ByteView(page).last(sizeof(Digest)));
  require(decode_list_page(kFuzzedList, 0, page, Key256()).has_value() == was_authentic);
  std::ranges::copy(mac, &page[kFuzzedListBytes]);
  require(!decode_list_page(kFuzzedList, 1, page, Key256()));

  const std::optional<std::vector<ListRecord>> records = decode_list_page(kFuzzedList, 0, page, Key256());
  if (!records) return;
  // Only what a writer can have made is accepted.
  require(std::ranges::adjacent_find(*records, std::greater_equal()) == records->end());
  Bytes again;
  for (const ListRecord& record : *records) again.insert(again.end(), record.begin(), record.end());
  again.resize(kFuzzedListBytes);
  require(std::ranges::equal(again, ByteView(page).first(kFuzzedListBytes)));
}

}  // namespace

std::vector<FuzzTarget> list_targets() { return {{"list-page", list_page_seeds, run_list_page}}; }

}  // namespace gpucryptfs
