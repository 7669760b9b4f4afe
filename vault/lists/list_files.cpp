#include "vault/lists/list_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <list>

#include "common/error.hpp"
#include "common/pending_file.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kListLabel = "a list in the vault";
constexpr std::string_view kUnfinishedListSuffix = ".new";
constexpr mode_t kListMode = 0644;

}  // namespace

std::string name_of_list(const ListId& id, size_t copy) { return fmt::format("{}.{}", to_hex(id), copy + 1); }

ListFiles find_list_files(int directory) {
  ListFiles found;
  for (std::string& name : list_directory(directory, "the vault's lists")) {
    const std::optional<Bytes> bytes = from_hex(name.substr(0, 2 * sizeof(ListId)));
    if (!bytes || bytes->size() != sizeof(ListId)) continue;
    ListId id;
    std::ranges::copy(*bytes, id.begin());
    const size_t copy = name.ends_with('2') ? 1 : 0;
    if (name.ends_with(kUnfinishedListSuffix)) {
      found.unfinished.push_back(std::move(name));
    } else if (to_lower_case(name) == name_of_list(id, copy)) {
      const std::optional<struct stat> status = status_at(directory, name);
      if (!status || !S_ISREG(status->st_mode)) continue;
      found.lists[id][copy] = {std::move(name), static_cast<uint64_t>(status->st_size)};
    }
  }
  return found;
}

Descriptor open_list_copy(int directory, const ListCopy& copy) {
  if (copy.name.empty()) return {};
  const Descriptor path_fd = open_path_at(directory, copy.name);
  Descriptor file = path_fd ? open_regular(path_fd.get(), O_RDONLY | O_NOATIME) : Descriptor();
  if (const int number = errno; !file && number != ENOENT && number != EIO) {
    throw os_error(fmt::format("cannot open {}", kListLabel), number);
  }
  return file;
}

ListPage read_list_page(const Descriptor& file, uint64_t number) {
  ListPage page{};
  try {
    if (file && read_fully_at(file.get(), number * kPageSize, page, kListLabel) == page.size()) return page;
  } catch (const Error& error) {
    if (error.error_number() != EIO && error.error_number() != ESTALE) throw;
  }
  return {};
}

Descriptor make_lists_directory(int vault_directory) {
  // `vault_directory` may be an O_PATH descriptor, which cannot be synced.
  const Descriptor vault = open_directory(vault_directory);
  Descriptor directory =
      open_subdirectory(check_os(vault.get(), "cannot open the vault"), kListsDirectory, IfMissing::make);
  if (find_list_files(directory.get()).lists.empty()) {
    const struct stat model = status_of(vault.get());
    share_like(directory.get(), model, model.st_mode & ALLPERMS);
  }
  return directory;
}

void write_list_copies(int directory, const std::vector<std::string>& names,
                       const std::function<void(const PageSink&)>& make_pages) {
  const struct stat model = status_of(directory);
  std::list<PendingFile> files;
  for (const std::string& name : names) {
    const std::string unique = to_hex(kernel_random<std::array<uint8_t, 4>>());
    files.emplace_back(directory, fmt::format("{}-{}{}", name, unique, kUnfinishedListSuffix), kListMode, kListLabel);
    share_like(files.back().descriptor(), model, kListMode);
  }
  make_pages([&](const ListPage& page) {
    for (const PendingFile& file : files) file.append(page);
  });
  for (const PendingFile& file : files) file.sync();
  for (auto name = names.begin(); PendingFile & file : files) {
    file.rename(directory, *name++);
    file.close();
  }
  sync_open_directory(directory);
}

WholeList::WholeList(int directory, const ListId& id, const ListCopies& copies, const Key256& header_key)
    : copies_(copies), header_key_(header_key), shape_{id, 0} {
  for (size_t i = 0; i < kListCopies; ++i) files_[i] = open_list_copy(directory, copies[i]);
  // Every page's MAC covers the count, which only a copy's size tells.
  for (const ListCopy& copy : copies) {
    shape_.page_count = copy.page_count();
    if (has_some_intact_page()) return;
  }
  shape_.page_count = 0;
}

bool WholeList::has_some_intact_page() const {
  // A planted file can have any size, so only a sample is read.
  constexpr uint64_t kSampledPages = 256;
  for (uint64_t number = 0; number < shape_.page_count; number += shape_.page_count / kSampledPages + 1) {
    for (const Descriptor& file : files_) {
      if (decode_list_page(shape_, number, read_list_page(file, number), header_key_)) return true;
    }
  }
  return false;
}

WholeList::Health WholeList::read(
    const std::function<void(const ListPage&, const std::vector<ListRecord>&)>& take) const {
  if (shape_.page_count == 0) return {.has_lost_pages = true};
  Health health;
  for (size_t i = 0; i < kListCopies; ++i) {
    health.is_intact[i] = copies_[i].stored_size == shape_.page_count * kPageSize;
  }
  for (uint64_t number = 0; number < shape_.page_count; ++number) {
    bool was_taken = false;
    for (size_t i = 0; i < kListCopies; ++i) {
      const ListPage page = read_list_page(files_[i], number);
      const std::optional<std::vector<ListRecord>> records = decode_list_page(shape_, number, page, header_key_);
      if (!records) health.is_intact[i] = false;
      if (records && !std::exchange(was_taken, true)) take(page, *records);
    }
    if (!was_taken) health.has_lost_pages = true;
  }
  return health;
}

}  // namespace gpucryptfs
