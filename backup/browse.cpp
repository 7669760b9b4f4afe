// Listing and reading a snapshot in place.
#include "backup/backup.hpp"
#include "backup/packs.hpp"
#include "backup/paths.hpp"

namespace gpucryptfs {

void list_in_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::string& path,
                      const std::function<void(const SavedEntry&, const std::string& path_below)>& visit) {
  const std::string top = path_in_snapshot(path);
  bool is_found = top.empty();
  read_snapshot(backups.open(snapshot.key_id), snapshot.name, [&](const SavedEntry& entry) {
    if (!is_at_or_below(entry.path, top)) return;
    is_found = true;
    visit(entry, entry.path.substr(top.empty() ? 0 : std::min(top.size() + 1, entry.path.size())));
  });
  if (!is_found) throw not_in_snapshot(top);
}

void read_in_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::string& path, uint64_t offset,
                      uint64_t length, const std::function<void(ByteView)>& sink) {
  SavedEntry file;
  list_in_snapshot(backups, snapshot, path, [&](const SavedEntry& entry, const std::string& path_below) {
    if (path_below.empty()) file = entry;
  });
  if (!S_ISREG(file.status.st_mode)) {
    throw Error(quote(path) + " is not a regular file; see 'gpucryptfs ls -l --snapshot'", Failure::failed, EINVAL);
  }
  const uint64_t size = file.status.st_size;
  if (offset >= size) return;
  const uint64_t end = offset + std::min(length, size - offset);

  const Bytes zeros(kMiB);
  const auto give_hole_until = [&](uint64_t hole_end) {
    while (offset < hole_end) {
      const size_t count = std::min<uint64_t>(zeros.size(), hole_end - offset);
      sink(ByteView(zeros).first(count));
      offset += count;
    }
  };
  const BackupStore store = backups.open(snapshot.key_id);
  PackReader packs(store);
  for (const Extent& extent : file.extents) {
    give_hole_until(std::min(extent.offset, end));
    const uint64_t part_end = std::min(extent.offset + extent.length, end);
    if (part_end <= offset) continue;
    Bytes data;
    try {
      data = packs.read(extent.id);
      if (data.size() != extent.length) throw malformed_backup();
    } catch (const Error& error) {
      throw Error("cannot read " + quote(path) + ": " + error.what(), error.failure(), error.error_number());
    }
    sink(ByteView(data).subspan(offset - extent.offset, part_end - offset));
    offset = part_end;
  }
  give_hole_until(end);
}

}  // namespace gpucryptfs
