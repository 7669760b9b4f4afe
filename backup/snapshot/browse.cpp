// Listing and reading a snapshot in place.
#include "backup/repository/extent_reader.hpp"
#include "backup/repository/paths.hpp"
#include "backup/snapshot/restore.hpp"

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
  const BackupStore store = backups.open(snapshot.key_id);
  ExtentReader reader(store);
  const auto read_extent = [&](const Extent& extent) {
    try {
      return std::make_shared<const Bytes>(reader.read(extent));
    } catch (const Error& error) {
      throw Error("cannot read " + quote(path) + ": " + error.what(), error.failure(), error.error_number());
    }
  };
  read_saved_range(file, offset, length, read_extent, sink);
}

}  // namespace gpucryptfs
