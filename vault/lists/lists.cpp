#include "vault/lists/lists.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "common/error.hpp"
#include "common/locked_memory.hpp"
#include "common/pending_file.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

// About 16 MiB when full, which serves a vault of 350,000 files from format 1.
constexpr size_t kCachedListPages = 4096;
constexpr const char* kListLabel = "a list in the vault";

std::string name_of_list(const ListId& id, size_t copy) { return fmt::format("{}.{}", to_hex(id), copy + 1); }

}  // namespace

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

std::shared_ptr<const Lists::Found> Lists::find_lists() const {
  auto found = std::make_shared<Found>();
  const Descriptor directory = open_subdirectory(vault_directory_.get(), kListsDirectory, IfMissing::leave);
  if (!directory) return found;
  for (const std::string& name : list_directory(directory.get(), "the vault's lists")) {
    const std::optional<Bytes> bytes = from_hex(name.substr(0, 2 * sizeof(ListId)));
    if (!bytes || bytes->size() != sizeof(ListId)) continue;
    ListId id;
    std::ranges::copy(*bytes, id.begin());
    const size_t copy = name.ends_with('2') ? 1 : 0;
    if (to_lower_case(name) != name_of_list(id, copy) || !keys_.header_key(id[0]) || keys_.is_retired(id[0])) continue;
    const Descriptor path_fd = open_path_at(directory.get(), name);
    Descriptor file = path_fd ? open_regular(path_fd.get(), O_RDONLY) : Descriptor();
    if (!file && errno != ENOENT && errno != EIO) throw os_error(fmt::format("cannot open {}", kListLabel));
    if (!file) continue;
    const uint64_t page_count = status_of(file.get()).st_size / kPageSize;
    (*found)[id][copy] = {std::move(file), {id, page_count}};
  }
  return found;
}

Lists::Records Lists::read_page(const Copy& copy, uint64_t number) const {
  if (!copy.file) return nullptr;
  const std::string name = fmt::format("{} {} {}", text_of(copy.shape.id), copy.shape.page_count, number);
  if (const std::optional<Records> cached = pages_.find(name)) return *cached;
  ListPage page{};
  if (thrown_by([&] { read_fully_at(copy.file.get(), number * kPageSize, page, kListLabel); })) return nullptr;
  auto records = decode_list_page(copy.shape, number, page, keys_.header_key(copy.shape.id[0]).value());
  return records ? pages_.add(name, std::make_shared<const std::vector<ListRecord>>(std::move(*records))) : nullptr;
}

bool Lists::has(const Found& lists, const ListRecord& record) const {
  for (const auto& [id, copies] : lists) {
    Records records = read_page(copies[0], copies[0].shape.page_of(record));
    if (!records) records = read_page(copies[1], copies[1].shape.page_of(record));
    if (records && std::ranges::binary_search(*records, record)) return true;
  }
  return false;
}

bool Lists::has(const ListRecord& record) const {
  if (const std::shared_ptr<const Found> known = found_; known && has(*known, record)) return true;
  const std::shared_ptr<const Found> present = find_lists();
  found_ = present;
  return has(*present, record);
}

void Lists::add(std::vector<ListRecord> records) const {
  if (records.empty()) return;
  auto id = kernel_random<ListId>();
  id[0] = static_cast<uint8_t>(keys_.newest_generation());
  const Descriptor directory = open_subdirectory(vault_directory_.get(), kListsDirectory, IfMissing::make);
  std::array<PendingFile, 2> copies{PendingFile(directory.get(), name_of_list(id, 0) + ".new", 0644, kListLabel),
                                    PendingFile(directory.get(), name_of_list(id, 1) + ".new", 0644, kListLabel)};
  encode_list(id, std::move(records), keys_.header_key(id[0]).value(), [&](const ListPage& page) {
    for (const PendingFile& copy : copies) copy.append(page);
  });
  for (size_t i = 0; i < copies.size(); ++i) {
    copies[i].sync();
    copies[i].rename(directory.get(), name_of_list(id, i));
    copies[i].close();
  }
  sync_open_directory(directory.get());
}

}  // namespace gpucryptfs
