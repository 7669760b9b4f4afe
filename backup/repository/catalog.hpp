// Listing snapshots, finding one, and removing them.
#pragma once

#include "backup/repository/snapshot.hpp"
#include "trees/report.hpp"

namespace gpucryptfs {

// Under all keys, the oldest first. Those that cannot be read are reported.
std::vector<SnapshotHead> list_snapshots(const Backups& backups, TreeReport& report);

struct SnapshotPlace {
  uint32_t key_id = 0;
  std::string name;
};
// `wanted` is the start of exactly one name, or "latest". For that, it tells the user which snapshot it took.
SnapshotPlace find_snapshot(const Backups& backups, const std::string& wanted);

void remove_snapshots(const Backups& backups, const std::vector<SnapshotPlace>& snapshots);

}  // namespace gpucryptfs
