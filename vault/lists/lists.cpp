#include "vault/lists/lists.hpp"

#include <ctime>

#include "common/error.hpp"
#include "common/locked_memory.hpp"
#include "common/random.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

// About 16 MiB when full, which serves a vault of 350,000 files from format 1.
constexpr size_t kCachedListPages = 4096;
// A second change within one tick of the store's clock does not show in a directory's times. FAT has the longest tick.
constexpr time_t kLongestTickSeconds = 2;

}  // namespace

struct Lists::Found {
  Descriptor directory;  // Empty if there is none.
  struct stat status{};  // The directory's, before it was read.
  bool had_settled = false;
  std::map<ListId, ListCopies> lists;  // Those that count.
};

Lists::Lists(Descriptor vault_directory, const KeySet& keys)
    : vault_directory_(std::move(vault_directory)),
      keys_(keys),
      record_key_(locked_copy(derive_key(keys.first_epoch()->name_key, format_label(FormatVersion::v2, "listed")))),
      pages_(kCachedListPages) {}

ListRecord Lists::record_of(Listed kind, std::initializer_list<ByteView> subject) const {
  Bytes joined{static_cast<uint8_t>(kind)};
  for (const ByteView part : subject) joined.insert(joined.end(), part.begin(), part.end());
  ListRecord record;
  std::copy_n(hmac_sha256(*record_key_, {joined}).begin(), record.size(), record.begin());
  return record;
}

Descriptor Lists::open_lists() const {
  return open_subdirectory(vault_directory_.get(), kListsDirectory, IfMissing::leave);
}

std::shared_ptr<const Lists::Found> Lists::find_lists() const {
  auto found = std::make_shared<Found>();
  found->directory = open_lists();
  if (!found->directory) return found;
  found->status = status_of(found->directory.get());
  found->had_settled = std::abs(time(nullptr) - found->status.st_ctime) > kLongestTickSeconds;
  found->lists = find_list_files(found->directory.get()).lists;
  std::erase_if(found->lists, [this](const auto& list) { return !counts(list.first); });
  return found;
}

bool Lists::is_current(const Found& found) const {
  const std::optional<struct stat> now = status_at(vault_directory_.get(), kListsDirectory);
  if (!now || !found.directory) return !now && !found.directory;
  return found.had_settled && now->st_ino == found.status.st_ino && now->st_ctime == found.status.st_ctime;
}

Lists::Records Lists::read_page(const Found& found, const ListId& id, const ListCopy& copy,
                                const ListRecord& record) const {
  if (copy.page_count() == 0) return nullptr;
  const ListShape shape{id, copy.page_count()};
  const PageId page_id{id, shape.page_count, shape.page_of(record)};
  if (const std::optional<Records> cached = pages_.find(page_id)) return *cached;
  const ListPage page = read_list_page(open_list_copy(found.directory.get(), copy), page_id.number);
  auto records = decode_list_page(shape, page_id.number, page, keys_.header_key(id[0]).value());
  return records ? pages_.add(page_id, std::make_shared<const std::vector<ListRecord>>(std::move(*records))) : nullptr;
}

Lists::Answer Lists::look_up(const Found& found, const ListRecord& record, uint32_t oldest_generation) const {
  Answer answer = Answer::no;
  for (const auto& [id, copies] : found.lists) {
    if (id[0] < oldest_generation) continue;
    Records records = read_page(found, id, copies[0], record);
    if (!records) records = read_page(found, id, copies[1], record);
    if (!records) answer = Answer::unreadable;
    if (records && std::ranges::binary_search(*records, record)) return Answer::yes;
  }
  return answer;
}

bool Lists::has(const ListRecord& record) const {
  if (const std::shared_ptr<const Found> known = found_) {
    const Answer answer = look_up(*known, record);
    if (answer == Answer::yes) return true;
    // An unreadable copy may have been on its way, and have another size by now.
    if (answer == Answer::no && is_current(*known)) return false;
  }
  const std::shared_ptr<const Found> present = find_lists();
  found_ = present;
  return look_up(*present, record) == Answer::yes;
}

void Lists::add(std::vector<ListRecord> records) const {
  auto id = kernel_random<ListId>();
  id[0] = static_cast<uint8_t>(keys_.newest_generation());
  std::ranges::sort(records);  // So that each page is read once.
  const std::shared_ptr<const Found> present = find_lists();
  std::erase_if(records, [&](const ListRecord& record) { return look_up(*present, record, id[0]) == Answer::yes; });
  if (records.empty()) {
    // The writer of those lists may have been killed before it had synced their names.
    if (present->directory) sync_open_directory(present->directory.get());
    return;
  }
  const Descriptor directory = make_lists_directory(vault_directory_.get());
  write_list_copies(directory.get(), {name_of_list(id, 0), name_of_list(id, 1)}, [&](const PageSink& take) {
    encode_list(id, std::move(records), keys_.header_key(id[0]).value(), take);
  });
  found_ = std::shared_ptr<const Found>();
}

std::vector<ListRecord> Lists::records_of_older_generations() const {
  std::vector<ListRecord> all;
  const std::shared_ptr<const Found> present = find_lists();
  for (const auto& [id, copies] : present->lists) {
    if (id[0] == keys_.newest_generation()) continue;
    WholeList(present->directory.get(), id, copies, keys_.header_key(id[0]).value())
        .read([&](const ListPage& /*page*/, const std::vector<ListRecord>& records) {
          all.insert(all.end(), records.begin(), records.end());
        });
  }
  return all;
}

}  // namespace gpucryptfs
