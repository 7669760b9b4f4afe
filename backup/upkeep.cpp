// Freeing space and checking: the jobs that compare all snapshots of a key with all its packs.
#include <map>
#include <set>
#include <unordered_set>

#include "backup/backup.hpp"
#include "backup/packs.hpp"
#include "common/text.hpp"
#include "gpu/runtime/gpu_error.hpp"
#include "vault/walk/work_queue.hpp"

namespace gpucryptfs {
namespace {

using ChunkSet = std::unordered_set<ChunkId, ChunkIdHash>;
using Pack = PackReader::Pack;

// A pack is rewritten once this share of it is unused.
constexpr uint64_t kWastePercent = 10;

// A bad sector is as lasting as a bad tag.
bool is_lost(const Error& error) {
  return error.error_number() == EIO && dynamic_cast<const GpuError*>(&error) == nullptr;
}

void for_each_key(const Backups& backups, TreeReport& report, const std::function<void(uint32_t)>& work) {
  for (const uint32_t id : backups.key_ids()) {
    try {
      work(id);
    } catch (const Error& error) {
      report.add_error(error, "", "backups/" + backup_key_name(id));
    }
  }
}

ChunkSet needed_chunks(const BackupStore& store) {
  const std::vector<std::string> names = store.list(Shelf::snapshots);
  // A snapshot that is not among them must not come back after a power cut, and find its chunks gone.
  store.sync(Shelf::snapshots);
  ChunkSet needed;
  for (const std::string& name : names) {
    try {
      read_snapshot(store, name, [&](const SavedEntry& entry) {
        for (const Extent& extent : entry.extents) needed.insert(extent.id);
      });
    } catch (const Error& error) {
      throw Error("no space was freed, since the snapshot " + name + " cannot be read; put it back or forget it",
                  error.failure(), error.error_number());
    }
  }
  return needed;
}

class Pruning {
 public:
  Pruning(const BackupStore& store, TreeReport& report)
      : store_(store), report_(report), needed_(needed_chunks(store)), reader_(store), writer_(store) {}

  uint64_t run() {
    store_.remove_left_markers();
    const std::vector<std::string> indexes = store_.list(Shelf::index);
    std::set<std::string> orphans(indexes.begin(), indexes.end());
    std::vector<const Pack*> mixed;
    for (const Pack& pack : reader_.packs()) {
      const bool has_index = orphans.erase(pack.name) > 0;
      if (pack.error) {
        report_.add({.stored_path = store_.stored_path(Shelf::packs, pack.name),
                     .message = "it is kept, since it cannot be read; 'gpucryptfs fsck' tells whether it is needed"});
        continue;
      }
      const uint64_t unused = size_of(pack, false);
      const uint64_t used = size_of(pack, true);
      if (used == 0) {
        remove(pack);  // At once, since a full disk needs the room for the rest.
      } else if (has_index && 100 * unused < kWastePercent * (used + unused)) {
        kept_.insert(&pack);
      } else {
        mixed.push_back(&pack);
      }
    }
    for (const std::string& name : orphans) store_.remove(Shelf::index, name);

    std::erase_if(mixed, [this](const Pack* pack) { return !copy_needed_chunks(*pack); });
    writer_.finish();
    for (const Pack* pack : mixed) remove(*pack);
    return removed_ - std::min(removed_, copied_);
  }

 private:
  [[nodiscard]] uint64_t size_of(const Pack& pack, bool is_needed) const {
    uint64_t size = 0;
    for (const PackedChunk& chunk : pack.chunks) {
      if (needed_.contains(chunk.id) == is_needed) size += std::max(chunk.stored_size, 1U);
    }
    return size;
  }

  // Nothing if no such pack has a sound copy.
  std::optional<Bytes> read(const ChunkId& id, const std::function<bool(const Pack&)>& may_use) {
    try {
      return reader_.read(id, may_use);
    } catch (const Error& error) {
      if (error.failure() != Failure::damage) throw;
      return std::nullopt;
    }
  }

  // Returns whether the pack can go. Another copy counts only once it has been read.
  bool copy_needed_chunks(const Pack& pack) {
    std::vector<std::pair<const PackedChunk*, Bytes>> copies;
    for (const PackedChunk& chunk : pack.chunks) {
      if (!needed_.contains(chunk.id) || moved_.contains(chunk.id)) continue;
      if (read(chunk.id, [this](const Pack& other) { return kept_.contains(&other); })) continue;
      const std::optional<Bytes> plain = read(chunk.id, {});
      if (!plain || plain->size() != chunk.plain_size) {
        report_.add({.kind = Finding::Kind::damaged,
                     .stored_path = store_.stored_path(Shelf::packs, pack.name),
                     .message = "it is kept, since a chunk that is needed cannot be read"});
        return false;
      }
      report_.advance(plain->size());
      copies.emplace_back(&chunk, compress_chunk(*plain));
    }
    for (const auto& [chunk, stored] : copies) {
      writer_.add(chunk->id, chunk->plain_size, stored);
      moved_.insert(chunk->id);
      copied_ += stored.size();
    }
    return true;
  }

  void remove(const Pack& pack) {
    store_.remove(Shelf::packs, pack.name);
    store_.remove(Shelf::index, pack.name);
    removed_ += size_of(pack, false) + size_of(pack, true);
  }

  const BackupStore& store_;
  TreeReport& report_;
  const ChunkSet needed_;
  PackReader reader_;
  PackWriter writer_;
  std::set<const Pack*> kept_;
  ChunkSet moved_;
  uint64_t removed_ = 0;
  uint64_t copied_ = 0;
};

class BackupCheck {
 public:
  BackupCheck(const BackupStore& store, bool repair, TreeReport& report)
      : store_(store), repair_(repair), report_(report), snapshots_(store.list(Shelf::snapshots)), reader_(store) {}

  void run() {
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

uint64_t free_space(const Backups& backups, TreeReport& report) {
  uint64_t freed = 0;
  for_each_key(backups, report,
               [&](uint32_t id) { freed += Pruning(backups.open(id, Lease::Purpose::prune), report).run(); });
  return freed;
}

void check_backups(const Backups& backups, bool repair, TreeReport& report) {
  for_each_key(backups, report, [&](uint32_t id) { BackupCheck(backups.open(id), repair, report).run(); });
}

}  // namespace gpucryptfs
