// Chooses the snapshots that `forget` removes.
#pragma once

#include "backup/repository/catalog.hpp"

namespace gpucryptfs {

struct KeepRules {
  uint32_t last = 0;
  uint32_t daily = 0;
  uint32_t weekly = 0;
  uint32_t monthly = 0;
};
using SnapshotHeads = std::vector<const SnapshotHead*>;
// Whether `kept` can take the place of the older snapshots `replaced`, which may be none.
using SnapshotTest = std::function<bool(const SnapshotHead& kept, const SnapshotHeads& replaced)>;
// The snapshot must read to its end, and packs must list all its chunks. Those that any of `replaced` lacks must also
// read back from the disk. So if one of them restores, it does too. One that fails is reported.
SnapshotTest replacement_test(const Backups& backups, TreeReport& report);
// Fills in `names_without_data`, which takes reading the entries of each snapshot that has several sources.
void find_sources_without_data(const Backups& backups, std::vector<SnapshotHead>& snapshots);
size_t count_series(const std::vector<SnapshotHead>& snapshots);
// Those of `snapshots`, which are the oldest first, that no rule keeps. One that is dated in the future, or fails the
// test, stays without counting. One that is partial pushes out no complete one, and one that has no data of a source
// pushes out none that has.
std::vector<SnapshotPlace> expired_snapshots(const std::vector<SnapshotHead>& snapshots, const KeepRules& rules,
                                             const SnapshotTest& can_replace, TreeReport& report);

}  // namespace gpucryptfs
