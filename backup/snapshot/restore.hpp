#pragma once

#include "backup/repository/catalog.hpp"

namespace gpucryptfs {

// Restores what is at or below one of `paths`, or all if there are none. Nothing that exists is replaced.
void restore_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::vector<std::string>& paths,
                      const std::filesystem::path& destination, TreeReport& report);

}  // namespace gpucryptfs
