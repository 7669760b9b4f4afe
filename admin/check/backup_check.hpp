// The part of fsck that checks backups.
#pragma once

#include "backup/repository/catalog.hpp"

namespace gpucryptfs {

struct CheckedBackups {
  uint64_t snapshots = 0;
  uint64_t packs = 0;
};
// Reads every chunk and snapshot. Repair removes the indexes of damaged packs, so that their chunks are stored again.
CheckedBackups check_backups(const Backups& backups, bool repair, TreeReport& report);

}  // namespace gpucryptfs
