// Checking that a snapshot restores as surely as those that are forgotten in its favour.
//
// Damage to a chunk that they all share has spoilt them too. So only the others are read, and the cost follows what has
// changed between the snapshots. Nothing is remembered from earlier runs, since a pack can rot after a check.
#include "backup/prune/retention.hpp"
#include "backup/repository/extent_reader.hpp"
#include "common/work_queue.hpp"

namespace gpucryptfs {
namespace {

class ReplacementCheck {
 public:
  ReplacementCheck(const Backups& backups, uint32_t key_id, TreeReport& report)
      : store_(backups.open(key_id)), reader_(store_), report_(report) {}

  bool passes(const SnapshotHead& kept, const SnapshotHeads& replaced) {
    try {
      check(kept, replaced);
      return true;
    } catch (const Error& error) {
      if (!store_.has(BackupFolder::snapshots, kept.name)) return false;  // Another run has just removed it.
      const std::string message =
          std::string("this snapshot cannot be restored, so it stays and does not count toward the --keep rules: ") +
          error.what();
      report_.add_error(error.reworded(message), "", store_.stored_path(BackupFolder::snapshots, kept.name));
      return false;
    }
  }

 private:
  void check(const SnapshotHead& kept, const SnapshotHeads& replaced) {
    const ChunkSet shared = shared_by(replaced);
    if (!replaced.empty() && !std::exchange(has_dropped_cache_, true)) store_.drop_cached_packs();
    ChunkSet posted;
    WorkQueue workers;
    for_each_extent(store_, kept.name, [&](const Extent& extent) {
      const bool is_trusted = replaced.empty() || shared.contains(extent.id) || read_back_.contains(extent.id);
      if ((is_trusted && reader_.lists(extent.id)) || !posted.insert(extent.id).second) return;
      workers.post([this, extent] { report_.advance(reader_.read(extent).size()); });
    });
    workers.finish();
    read_back_.merge(posted);
  }

  [[nodiscard]] ChunkSet shared_by(const SnapshotHeads& snapshots) const {
    ChunkSet shared;
    for (const SnapshotHead* snapshot : snapshots) {
      ChunkSet still_shared;
      try {
        for_each_extent(store_, snapshot->name, [&](const Extent& extent) {
          if (snapshot == snapshots.front() || shared.contains(extent.id)) still_shared.insert(extent.id);
        });
      } catch (const Error&) {
        return {};  // It is no fault of the snapshot under test, of which all is then read.
      }
      shared = std::move(still_shared);
    }
    return shared;
  }

  const BackupStore store_;
  ExtentReader reader_;
  TreeReport& report_;
  ChunkSet read_back_;
  bool has_dropped_cache_ = false;
};

}  // namespace

SnapshotTest replacement_test(const Backups& backups, TreeReport& report) {
  const auto checks = std::make_shared<std::map<uint32_t, ReplacementCheck>>();
  return [&backups, &report, checks](const SnapshotHead& kept, const SnapshotHeads& replaced) {
    if (!checks->contains(kept.key_id)) checks->clear();  // One key's tables at a time.
    return checks->try_emplace(kept.key_id, backups, kept.key_id, report).first->second.passes(kept, replaced);
  };
}

}  // namespace gpucryptfs
