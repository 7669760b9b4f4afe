// Checking the snapshots of a key against its packs.
#include <map>

#include "backup/backup.hpp"
#include "backup/each_key.hpp"
#include "backup/packs.hpp"
#include "gpu/runtime/gpu_error.hpp"
#include "vault/walk/work_queue.hpp"

namespace gpucryptfs {
namespace {

using Pack = PackReader::Pack;

// A bad sector is as lasting as a bad tag.
bool is_lost(const Error& error) {
  return error.error_number() == EIO && dynamic_cast<const GpuError*>(&error) == nullptr;
}

class BackupCheck {
 public:
  BackupCheck(const BackupStore& store, bool repair, TreeReport& report)
      : store_(store), repair_(repair), report_(report), snapshots_(store.list(Shelf::snapshots)), reader_(store) {}

  void run(CheckedBackups& checked) {
    checked.snapshots += snapshots_.size();
    checked.packs += reader_.packs().size();
    WorkQueue workers;
    for (const Pack& pack : reader_.packs()) workers.post([this, &pack] { check_pack(pack); });
    workers.finish();
    for (const std::string& name : snapshots_) {
      const std::string stored_path = store_.stored_path(Shelf::snapshots, name);
      try {
        read_snapshot(store_, name, [&](const SavedEntry& entry) {
          if (std::ranges::all_of(entry.extents, [this](const Extent& part) { return sound_.contains(part.id); }))
            return;
          report_.add({.kind = Finding::Kind::damaged,
                       .path = entry.path,
                       .stored_path = stored_path,
                       .message = "this snapshot's copy needs a pack that is missing or damaged"});
        });
      } catch (const Error& error) {
        report_.add_error(error, "", stored_path);
      }
    }
  }

 private:
  void check_pack(const Pack& pack) {
    std::optional<Error> failure = pack.error;
    std::vector<ChunkId> ids;
    for (const PackedChunk& chunk : pack.chunks) {
      try {
        report_.advance(reader_.read(pack, chunk).size());
        ids.push_back(chunk.id);
      } catch (const GpuError&) {
        throw;
      } catch (const Error& error) {
        failure = error;
      }
    }
    {
      const std::lock_guard lock(mutex_);
      sound_.insert(ids.begin(), ids.end());
    }
    if (failure && (pack.error ? failure->failure() != Failure::damage : !is_lost(*failure))) {
      return report_.add_error(*failure, "", store_.stored_path(Shelf::packs, pack.name));
    }

    // A backup trusts the index, so it must promise no more than the pack can give.
    std::ranges::sort(ids);
    try {
      if (read_index(store_, pack.name) == ids && !failure) return;
    } catch (const Error& error) {
      if (error.error_number() == ENOENT) return;
      if (!is_lost(error)) {
        return report_.add_error(error, "", store_.stored_path(Shelf::index, pack.name));
      }
    }
    if (repair_) store_.remove(Shelf::index, pack.name);
    report_.add({.kind = repair_ ? Finding::Kind::repaired : Finding::Kind::damaged,
                 .stored_path = store_.stored_path(failure ? Shelf::packs : Shelf::index, pack.name),
                 .message = repair_ ? "it is damaged; the next backup will store its chunks again"
                                    : "it fails its check; after --repair, the next backup stores its chunks again"});
  }

  const BackupStore& store_;
  const bool repair_;
  TreeReport& report_;
  // Listed before the packs, so that a backup that ends meanwhile shows no snapshot without them.
  const std::vector<std::string> snapshots_;
  PackReader reader_;
  std::mutex mutex_;  // Guards the next while the workers run.
  ChunkSet sound_;
};

}  // namespace

SnapshotTest wholeness_test(const Backups& backups, TreeReport& report) {
  return [&backups, &report, by_key = std::map<uint32_t, ChunkSet>()](const SnapshotHead& head) mutable {
    const BackupStore store = backups.open(head.key_id);
    const auto [known, is_new] = by_key.try_emplace(head.key_id);
    ChunkSet& stored = known->second;
    if (is_new) {
      const PackReader reader(store);
      for (const Pack& pack : reader.packs()) {
        for (const PackedChunk& chunk : pack.chunks) stored.insert(chunk.id);
      }
    }
    try {
      read_snapshot(store, head.name, [&](const SavedEntry& entry) {
        if (std::ranges::all_of(entry.extents, [&](const Extent& part) { return stored.contains(part.id); })) return;
        throw damage_error("it needs a pack that is missing or damaged, so no rule counts it");
      });
      return true;
    } catch (const Error& error) {
      report.add_error(error, "", store.stored_path(Shelf::snapshots, head.name));
      return false;
    }
  };
}

CheckedBackups check_backups(const Backups& backups, bool repair, TreeReport& report) {
  CheckedBackups checked;
  for_each_key(backups, report, [&](uint32_t id) {
    if (repair) backups.tell_if_retired(id, report);
    BackupCheck(backups.open(id), repair, report).run(checked);
  });
  return checked;
}

}  // namespace gpucryptfs
