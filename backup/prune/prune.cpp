// Freeing space.
//
// Backup locks keep backups away only on stores that show a lock to all machines at once. Elsewhere a pack is first
// scheduled for deletion: it loses its index, so that no backup uses it again, but can still be read. A later run
// deletes it, after copying whatever the snapshots that have turned up meanwhile need.
#include <fmt/format.h>

#include <set>

#include "backup/prune/prune.hpp"
#include "backup/repository/packs.hpp"

namespace gpucryptfs {
namespace {

using Pack = PackReader::Pack;

// A pack is rewritten once this share of it is unused.
constexpr uint64_t kWastePercent = 10;
constexpr time_t kUsualDelaySeconds = time_t{24} * 60 * 60;

ChunkSet needed_chunks(const BackupStore& store) {
  const std::vector<std::string> names = store.list(BackupFolder::snapshots);
  // A snapshot that is not among them must not come back after a power cut, and find its chunks gone.
  store.sync(BackupFolder::snapshots);
  ChunkSet needed;
  for (const std::string& name : names) {
    try {
      for_each_extent(store, name, [&](const Extent& extent) { needed.insert(extent.id); });
    } catch (const Error& error) {
      throw error.reworded("no space was freed, since the snapshot " + name +
                           " cannot be read; put it back or forget it");
    }
  }
  return needed;
}

class Pruning {
 public:
  Pruning(const BackupStore& store, const FreeingRequest& request, FreedSpace& total, TreeReport& report)
      : store_(store),
        total_(total),
        report_(report),
        needed_(needed_chunks(store)),
        reader_(store),
        indexes_(store.list(BackupFolder::index)),
        notices_(store.deletion_notices()),
        deletes_all_now_(request.delay_seconds == 0) {
    const bool is_alone =
        !store.may_hide_writers() && std::ranges::count(request.keys_of_other_hosts, store.key().id) == 0;
    delay_ = request.delay_seconds.value_or(is_alone ? 0 : kUsualDelaySeconds);
  }

  void run() {
    remove_orphans();
    std::vector<const Pack*> mixed;
    for (const Pack& pack : reader_.packs()) {
      if (pack.error) {
        report_.add(
            {.stored_path = store_.stored_path(BackupFolder::packs, pack.name),
             .message = "the pack is kept, since it cannot be read; 'gpucryptfs fsck' tells whether it is needed"});
        continue;
      }
      const uint64_t used = used_[&pack] = size_of(pack, true);
      const uint64_t unused = size_of(pack, false);
      if (used == 0) {
        delete_or_schedule(pack, false);  // At once, since a full disk needs the space for the rest.
      } else if (!store_.key().takes_new_files() ||
                 (has_index(pack) && 100 * unused < kWastePercent * (used + unused))) {
        kept_.insert(&pack);
        remove_old_notices(pack.name);
      } else {
        mixed.push_back(&pack);
      }
    }
    // Those that need the least space go first, and make space for the others.
    std::ranges::sort(mixed, {}, [this](const Pack* pack) { return used_.at(pack); });
    for (std::span<const Pack* const> rest = mixed; !rest.empty();) {
      const size_t count = rewrite_some(rest);
      if (count == 0) break;
      rest = rest.subspan(count);
    }
  }

 private:
  void remove_orphans() {
    const auto has_pack = [this](const std::string& name) {
      return std::ranges::binary_search(reader_.packs(), name, {}, &Pack::name);
    };
    for (const std::string& name : indexes_) {
      if (!has_pack(name)) store_.remove(BackupFolder::index, name);
    }
    for (const auto& [name, deadline] : notices_) {
      if (!has_pack(name)) store_.set_deletion_notice(name, deadline, false);
    }
  }

  [[nodiscard]] bool has_index(const Pack& pack) const { return std::ranges::binary_search(indexes_, pack.name); }

  [[nodiscard]] uint64_t size_of(const Pack& pack, bool is_needed) const {
    uint64_t size = 0;
    for (const PackedChunk& chunk : pack.chunks) {
      if (needed_.contains(chunk.id) == is_needed) size += std::max(chunk.stored_size, 1U);
    }
    return size;
  }

  // Rewrites as many packs as fill one new pack, or as the disk has space for. Returns how many.
  size_t rewrite_some(std::span<const Pack* const> packs) {
    size_t count = 1;
    for (uint64_t size = used_.at(packs[0]); count < packs.size(); ++count) {
      size += used_.at(packs[count]);
      if (size > kFullPack) break;
    }
    for (; count > 0; count /= 2) {
      try {
        rewrite(packs.first(count));
        return count;
      } catch (const Error& error) {
        if (!is_lack_of_room(error.error_number())) throw;
      }
    }
    report_.add(
        {.kind = Finding::Kind::failed,
         .stored_path = store_.stored_path(BackupFolder::packs, packs[0]->name),
         .message = fmt::format("the disk has no space to copy the {} bytes of this pack that are still needed; free "
                                "that much space or forget more snapshots, and then run 'gpucryptfs forget --prune'",
                                used_.at(packs[0]))});
    return 0;
  }

  void rewrite(std::span<const Pack* const> packs) {
    PackWriter writer(store_);
    ChunkSet copied;
    uint64_t copied_size = 0;
    std::vector<const Pack*> emptied;
    for (const Pack* pack : packs) {
      std::optional<Copies> copies = copy_needed_chunks(*pack, copied);
      if (!copies) continue;
      for (auto& [chunk, stored] : *copies) {
        copied.insert(chunk->id);
        copied_size += stored.size();
        writer.add(chunk->id, chunk->plain_size, std::move(stored));
      }
      emptied.push_back(pack);
    }
    writer.finish();
    moved_.merge(copied);
    total_.bytes_copied += copied_size;
    for (const Pack* pack : emptied) {
      delete_or_schedule(
          *pack, std::ranges::any_of(pack->chunks, [this](const auto& chunk) { return moved_.contains(chunk.id); }));
    }
  }

  // Returns nothing if no pack that `may_use` accepts has an intact copy.
  std::optional<Bytes> read(const ChunkId& id, const std::function<bool(const Pack&)>& may_use) {
    return unless_damaged([&] { return reader_.read(id, may_use); });
  }

  // Returns nothing if the pack must stay. A copy in another pack counts only once it has been read back.
  using Copies = std::vector<std::pair<const PackedChunk*, Bytes>>;
  std::optional<Copies> copy_needed_chunks(const Pack& pack, const ChunkSet& copied) {
    Copies copies;
    for (const PackedChunk& chunk : pack.chunks) {
      if (!needed_.contains(chunk.id) || moved_.contains(chunk.id) || copied.contains(chunk.id)) continue;
      if (read(chunk.id, [this](const Pack& other) { return kept_.contains(&other); })) continue;
      const std::optional<Bytes> plain = read(chunk.id, [this](const Pack& other) { return !gone_.contains(&other); });
      if (!plain || plain->size() != chunk.plain_size) {
        report_.add({.kind = Finding::Kind::damaged,
                     .stored_path = store_.stored_path(BackupFolder::packs, pack.name),
                     .message = "the pack is kept, since a chunk in it that a snapshot needs cannot be read"});
        return std::nullopt;
      }
      report_.advance(plain->size());
      copies.emplace_back(&chunk, compress_chunk(*plain));
    }
    return copies;
  }

  // The wait starts again for a pack that backups could use until now, or whose copies may still be uploading.
  void delete_or_schedule(const Pack& pack, bool has_new_copies) {
    const time_t now = time(nullptr);
    time_t deadline = 0;
    const auto [first, end] = notices_.equal_range(pack.name);
    for (auto notice = first; notice != end; ++notice) deadline = std::max(deadline, notice->second);
    const time_t old_deadline = deadline;
    if (deadline == 0 || has_new_copies || has_index(pack)) deadline = std::max(deadline, now + delay_);

    const uint64_t size = size_of(pack, false) + size_of(pack, true);
    if (deletes_all_now_ || deadline <= now) {
      reader_.close(pack);
      store_.remove(BackupFolder::packs, pack.name);
      store_.remove(BackupFolder::index, pack.name);
      remove_old_notices(pack.name);
      gone_.insert(&pack);
      total_.bytes_deleted += size;
      return;
    }
    store_.remove(BackupFolder::index, pack.name);
    if (deadline != old_deadline) write_deletion_notice(pack.name, deadline);
    total_.bytes_waiting += size;
    total_.last_deadline = std::max(total_.last_deadline, deadline);
  }

  void write_deletion_notice(const std::string& name, time_t deadline) {
    try {
      store_.set_deletion_notice(name, deadline, true);
    } catch (const Error& error) {
      if (!is_lack_of_room(error.error_number())) throw;
      throw Error(
          "the disk is full, and unused packs are not deleted at once, since another machine's backup may need them; "
          "when no backup is running anywhere, run "
          "'gpucryptfs forget --prune --delay 0'");
    }
    remove_old_notices(name);
  }

  // Removes the deletion notices that were there at the start.
  void remove_old_notices(const std::string& name) {
    const auto [first, end] = notices_.equal_range(name);
    for (auto notice = first; notice != end; ++notice) store_.set_deletion_notice(name, notice->second, false);
  }

  const BackupStore& store_;
  FreedSpace& total_;
  TreeReport& report_;
  const ChunkSet needed_;
  PackReader reader_;
  const std::vector<std::string> indexes_;
  const std::multimap<std::string, time_t> notices_;
  const bool deletes_all_now_;
  time_t delay_ = 0;
  std::map<const Pack*, uint64_t> used_;
  std::set<const Pack*> kept_;
  std::set<const Pack*> gone_;
  ChunkSet moved_;
};

}  // namespace

std::vector<uint32_t> keys_of_other_hosts(const Backups& backups, const std::string& own_host) {
  TreeReport ignored;  // Freeing space reports a snapshot that cannot be read.
  std::set<uint32_t> keys;
  for (const SnapshotHead& head : list_snapshots(backups, ignored)) {
    if (head.host != own_host) keys.insert(head.key_id);
  }
  return {keys.begin(), keys.end()};
}

FreedSpace free_space(const Backups& backups, const FreeingRequest& request, TreeReport& report) {
  FreedSpace total;
  backups.for_each_key(
      report, [&](uint32_t id) { Pruning(backups.open(id, LockPurpose::prune), request, total, report).run(); });
  return total;
}

}  // namespace gpucryptfs
