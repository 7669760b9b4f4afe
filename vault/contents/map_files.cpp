#include "vault/contents/map_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/locked_memory.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "storage/stored_file.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kMapLabel = "a map file";
constexpr std::string_view kCannotWriteMap = "cannot write a map file";
// A log may reach the larger of these two, which is about twice the size of the whole map.
constexpr uint64_t kSmallLogSize = 64 * kKiB;
constexpr uint64_t kLogBytesForEachRun = 16;

// No writer puts a frame further in, so no more of a planted file is read.
uint64_t most_log_bytes(uint64_t page_count) {
  return std::min<uint64_t>(kSmallLogSize + 2 * kLogBytesForEachRun * page_count, UINT32_MAX);
}

// Empty if it is missing or is no regular file.
Descriptor open_map_file(int folder, const std::string& name, int access) {
  const Descriptor path_fd = open_path_at(folder, name);
  return path_fd ? open_regular(path_fd.get(), access | O_NOATIME) : Descriptor();
}

std::vector<PageRange> joined_in_order(std::vector<PageRange> ranges) {
  std::ranges::sort(ranges, {}, &PageRange::first);
  std::vector<PageRange> joined;
  for (const PageRange range : ranges) {
    if (joined.empty() || range.first > joined.back().end) joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

}  // namespace

MapFiles::MapFiles(int vault_directory, const KeySet& keys, const Markers& markers)
    : vault_directory_(vault_directory < 0 ? Descriptor() : open_path_at(vault_directory, ".")),
      key_(locked_copy(map_key_of(*keys.first_epoch()))),
      markers_(markers) {}

Descriptor MapFiles::folder_of(const FileId& file, IfMissing if_missing) const {
  if (!vault_directory_) return {};
  const Descriptor vault(check_os(open_directory(vault_directory_.get()).release(), "cannot open the vault"));
  const Descriptor maps = open_subdirectory(vault.get(), kMapsDirectory, if_missing);
  return maps ? open_subdirectory(maps.get(), to_hex(file), if_missing) : Descriptor();
}

std::optional<MapFiles::Found> MapFiles::find(const FileId& file, uint64_t page_count,
                                              const std::function<bool(const FrameName&)>& is_wanted) const {
  const Descriptor folder = folder_of(file, IfMissing::leave);
  if (!folder) return std::nullopt;
  for (const std::string& name : list_directory(folder.get(), "a file's maps")) {
    const Descriptor opened = open_map_file(folder.get(), name, O_RDONLY);
    if (!opened && (errno == ENOENT || errno == EIO)) continue;
    const uint64_t size = status_of(check_os(opened.get(), "cannot open a map file")).st_size;
    const auto bytes = read_at_most<Bytes>(opened.get(), std::min(size, most_log_bytes(page_count)), kMapLabel);

    // Nothing is applied until the chain has shown that it is authentic.
    Found found{.log = {.name = name}};
    MapLog& log = found.log;
    std::vector<ByteView> frames;
    bool is_reached = false;
    for (ByteView frame; !is_reached && !(frame = first_frame_in(ByteView(bytes).subspan(log.size))).empty();) {
      log.chain = chain_value(*key_, frames.empty() ? ByteView(file) : ByteView(log.chain), frame);
      log.size += frames.emplace_back(frame).size();
      is_reached = is_wanted(name_of_frame(log.chain));
    }
    const auto apply = [&](ByteView frame) {
      return (log.version = apply_frame(frame, found.covered).value_or(0)) > 0;
    };
    if (!is_reached || !std::ranges::all_of(frames, apply) || found.covered.end().value() > page_count) continue;
    log.covered = found.covered.end();
    return found;
  }
  return std::nullopt;
}

std::optional<MapLog> MapFiles::append(const FileId& file, const MapLog& log, const PageMap& map, Stamp counter,
                                       std::vector<PageRange> changed) const {
  const PageNumber covered = map.end_of_others(counter);
  std::erase_if(changed, [&](PageRange range) { return range.first >= covered; });
  if (changed.empty() && covered == log.covered && counter.version() == log.version) return log;
  if (covered > log.covered) changed.push_back({log.covered, covered});
  const Bytes frame = encode_frame(map, counter, joined_in_order(std::move(changed)));
  if (log.size + frame.size() > std::max(kSmallLogSize, kLogBytesForEachRun * map.run_count())) return std::nullopt;

  const Descriptor folder = folder_of(file, IfMissing::leave);
  const auto opened =
      std::make_shared<Descriptor>(folder ? open_map_file(folder.get(), log.name, O_RDWR) : Descriptor());
  if (!*opened) return std::nullopt;
  // A copy of the stored file may have another writer, which adds to the same log.
  const std::unique_ptr<StoredFile> store = stored_file_on_disk(opened);
  if (!store->try_lock() || store->size() != StoredOffset(log.size)) return std::nullopt;
  overwrite(*store, StoredOffset(log.size), frame);
  store->unlock();
  check_os(fdatasync(opened->get()), kCannotWriteMap);
  return MapLog{log.name, log.size + frame.size(), chain_value(*key_, log.chain, frame), covered, counter.version()};
}

MapLog MapFiles::start(const FileId& file, const PageMap& map, Stamp counter) {
  const Bytes frame = encode_frame(map, counter, std::array{kAllPages});
  if (frame.size() > UINT32_MAX) throw os_error("cannot record so many separate changes to one file", EFBIG);
  const std::string name = to_hex(kernel_random<std::array<uint8_t, 8>>());
  Descriptor folder;
  Descriptor made;
  // The folder goes with its last map file, which may be just now.
  for (int attempt = 1; !made; ++attempt) {
    folder = folder_of(file, IfMissing::make);
    made = Descriptor(openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (!made && (errno != ENOENT || attempt == 3)) throw os_error(kCannotWriteMap);
  }
  try {
    share_like(made.get(), status_of(folder.get()), 0644);
    write_fully(made.get(), frame, kMapLabel);
    check_os(fsync(made.get()), kCannotWriteMap);
    sync_open_directory(folder.get());
  } catch (const Error&) {
    remove(file, name);
    throw;
  }
  const Lock lock(mutex_);
  own_.emplace(file, name);
  return {name, frame.size(), chain_value(*key_, file, frame), map.end_of_others(counter), counter.version()};
}

MapLog MapFiles::find_or_start(const FileId& file, const PageMap& map, Stamp counter) {
  const FrameName wanted = name_of_frame(chain_value(*key_, file, encode_frame(map, counter, std::array{kAllPages})));
  std::optional<Found> found = find(file, map.end().value(), [&](const FrameName& name) { return name == wanted; });
  return found ? std::move(found->log) : start(file, map, counter);
}

bool MapFiles::has_own() const {
  const Lock lock(mutex_);
  return !own_.empty();
}

void MapFiles::release(const FileId& file, const std::string& kept) {
  const Lock lock(mutex_);
  for (auto [own, end] = own_.equal_range(file); own != end;) {
    if (own->second == kept) {
      ++own;
      continue;
    }
    released_.emplace(file, Released{own->second, markers_.store_syncs_begun()});
    own = own_.erase(own);
  }
}

// A failure leaves only an unused file.
void MapFiles::remove(const FileId& file, const std::string& name) const {
  const Descriptor maps = open_path_at(vault_directory_.get(), kMapsDirectory, O_DIRECTORY);
  unlinkat(open_path_at(maps.get(), to_hex(file), O_DIRECTORY).get(), name.c_str(), 0);
  unlinkat(maps.get(), to_hex(file).c_str(), AT_REMOVEDIR);
}

void MapFiles::remove_released() {
  const Lock lock(mutex_);
  std::erase_if(released_, [this](const auto& item) {
    const bool is_due = item.second.store_syncs_begun < markers_.last_store_sync_done();

    if (is_due) remove(item.first, item.second.name);
    return is_due;
  });
}

void MapFiles::remove_released(const FileId& file) {
  const Lock lock(mutex_);
  for (auto [item, end] = released_.equal_range(file); item != end; item = released_.erase(item)) {
    remove(file, item->second.name);
  }
}

}  // namespace gpucryptfs
