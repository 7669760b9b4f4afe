// Checking the snapshots of a key against its packs.
#include <set>

#include "admin/check/check.hpp"
#include "backup/repository/packs.hpp"
#include "common/mutex.hpp"
#include "common/work_queue.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {
namespace {

using Pack = PackReader::Pack;

// Data that the disk cannot read is as lost as data that fails its check. A GPU's failure says nothing about the data.
bool is_lost(const Error& error) {
  return error.error_number() == EIO && dynamic_cast<const GpuError*>(&error) == nullptr;
}

// It holds no backup lock, so `forget` may remove snapshots and move chunks to new packs meanwhile.
class BackupCheck {
 public:
  BackupCheck(const BackupStore& store, bool repair, TreeReport& report)
      : store_(store), repair_(repair), report_(report) {}

  void run(CheckedBackups& checked) {
    const std::vector<std::string> snapshots = store_.list(BackupFolder::snapshots);
    check_new_packs();
    for (const std::string& name : snapshots) check_snapshot(name);
    checked.snapshots += snapshots.size();
    checked.packs += checked_packs_.size();
  }

 private:
  // Checks the packs that have appeared since the last call, and returns whether there were any.
  bool check_new_packs() {
    std::vector<std::string> names;
    std::ranges::set_difference(store_.list(BackupFolder::packs), checked_packs_, std::back_inserter(names));
    checked_packs_.insert(names.begin(), names.end());
    PackReader reader(store_, names);
    WorkQueue workers;
    for (const Pack& pack : reader.packs()) workers.post([this, &reader, &pack] { check_pack(reader, pack); });
    workers.finish();
    return !names.empty();
  }

  [[nodiscard]] std::vector<std::string> files_with_lost_chunks(const std::string& snapshot) {
    std::vector<std::string> paths;
    read_snapshot(store_, snapshot, [&](const SavedEntry& entry) {
      const Lock lock(mutex_);
      const auto is_intact = [this](const Extent& extent) REQUIRES(mutex_) { return intact_.contains(extent.id); };
      if (!std::ranges::all_of(entry.extents, is_intact)) paths.push_back(entry.path);
    });
    return paths;
  }

  void check_snapshot(const std::string& name) {
    const std::string stored_path = store_.stored_path(BackupFolder::snapshots, name);
    try {
      std::vector<std::string> paths = files_with_lost_chunks(name);
      while (!paths.empty() && check_new_packs()) paths = files_with_lost_chunks(name);
      if (paths.empty() || !store_.has(BackupFolder::snapshots, name)) return;
      for (std::string& path : paths) {
        report_.add(
            {.kind = Finding::Kind::damaged,
             .path = std::move(path),
             .stored_path = stored_path,
             .message = "this snapshot cannot restore the file, since it needs a pack that is missing or damaged"});
      }
    } catch (const Error& error) {
      if (store_.has(BackupFolder::snapshots, name)) report_.add_error(error, "", stored_path);
    }
  }

  void check_pack(PackReader& reader, const Pack& pack) {
    std::optional<Error> failure = pack.error;
    std::vector<ChunkId> ids;
    for (const PackedChunk& chunk : pack.chunks) {
      try {
        report_.advance(reader.read(pack, chunk).size());
        ids.push_back(chunk.id);
      } catch (const GpuError&) {
        throw;
      } catch (const Error& error) {
        failure = error;
      }
    }
    {
      const Lock lock(mutex_);
      intact_.insert(ids.begin(), ids.end());
    }
    if (failure && !store_.has(BackupFolder::packs, pack.name)) return;
    // The newest config opens such a pack, so its index stays.
    if (pack.error && (pack.cause == DamageCause::later_generation || pack.cause == DamageCause::missing_keys)) {
      return report_.add_error(ExplainedDamage(pack.error->what(), pack.cause), "",
                               store_.stored_path(BackupFolder::packs, pack.name));
    }
    if (failure && (pack.error ? failure->failure() != Failure::damage : !is_lost(*failure))) {
      return report_.add_error(*failure, "", store_.stored_path(BackupFolder::packs, pack.name));
    }

    // A backup trusts the index, so it must promise no more than the pack can give.
    std::ranges::sort(ids);
    try {
      if (read_index(store_, pack.name) == ids && !failure) return;
    } catch (const Error& error) {
      if (!store_.has(BackupFolder::index, pack.name)) return;
      if (!is_lost(error) || cause_of(error) == DamageCause::later_generation) {
        return report_.add_error(error, "", store_.stored_path(BackupFolder::index, pack.name));
      }
    }
    if (repair_) store_.remove(BackupFolder::index, pack.name);
    report_.add(
        {.kind = repair_ ? Finding::Kind::repaired : Finding::Kind::damaged,
         .stored_path = store_.stored_path(failure ? BackupFolder::packs : BackupFolder::index, pack.name),
         .message =
             repair_
                 ? "it is damaged; the next backup will store its chunks again"
                 : "it is damaged; run 'gpucryptfs fsck --repair', and the next backup will store its chunks again"});
  }

  const BackupStore& store_;
  const bool repair_;
  TreeReport& report_;
  std::set<std::string> checked_packs_;
  Mutex mutex_;
  ChunkSet intact_ GUARDED_BY(mutex_);
};

}  // namespace

CheckedBackups check_backups(const Backups& backups, bool repair, TreeReport& report) {
  CheckedBackups checked;
  backups.for_each_key(report, [&](uint32_t id) {
    if (repair) backups.tell_if_retired(id, report);
    BackupCheck(backups.open(id), repair, report).run(checked);
  });
  return checked;
}

}  // namespace gpucryptfs
