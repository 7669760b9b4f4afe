// Reading a snapshot.
#pragma once

#include "backup/repository/catalog.hpp"

namespace gpucryptfs {

// Restores what is at or below one of `paths`, or all if there are none. Nothing that exists is replaced.
void restore_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::vector<std::string>& paths,
                      const std::filesystem::path& destination, TreeReport& report);

// Neither follows a symlink. The first visits all that is at or below `path`; the second reads only the chunks of the
// range.
void list_in_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::string& path,
                      const std::function<void(const SavedEntry&, const std::string& path_below)>& visit);
void read_in_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::string& path, uint64_t offset,
                      uint64_t length, const std::function<void(ByteView)>& sink);

}  // namespace gpucryptfs
