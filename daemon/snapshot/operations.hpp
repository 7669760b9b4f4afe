// The FUSE operations of a mounted snapshot. It never changes, so the kernel may keep all that it learns.
#pragma once

#include <fuse_lowlevel.h>

#include "backup/snapshot/snapshot_tree.hpp"

namespace gpucryptfs {

struct SnapshotFilesystem {
  SnapshotTree tree;
  // If other users may enter. Otherwise whoever unlocked the vault reads everything.
  bool checks_permissions = false;
  std::function<std::string()> encoded_status;
  std::atomic<std::chrono::steady_clock::time_point> last_use = std::chrono::steady_clock::now();
};

// Their user data is a SnapshotFilesystem.
fuse_lowlevel_ops snapshot_operations();

}  // namespace gpucryptfs
