#include "backup/save/chunk_sink.hpp"

#include "common/log.hpp"
#include "common/text.hpp"
#include "common/work_queue.hpp"

namespace gpucryptfs {

ChunkSink::ChunkSink(const BackupStore& store, bool dry_run)
    : store_(store), dry_run_(dry_run), packs_at_start_(indexed_packs()), writer_(store) {
  visit_indexes(packs_at_start_, [this](const ChunkId& id) REQUIRES(mutex_) { is_used_.emplace(id, false); });
}

std::vector<std::string> ChunkSink::indexed_packs() const {
  std::vector<std::string> names;
  std::ranges::set_intersection(store_.list(BackupFolder::packs), store_.list(BackupFolder::index),
                                std::back_inserter(names));
  return names;
}

void ChunkSink::visit_indexes(const std::vector<std::string>& names, const std::function<void(const ChunkId&)>& visit) {
  WorkQueue queue;
  for (const std::string& name : names) {
    queue.post([&] {
      try {
        const std::vector<ChunkId> ids = read_index(store_, name);
        std::ignore = store_.open(BackupFolder::packs, name);  // A failed upload or copy may have cut it short.
        const Lock lock(mutex_);
        std::ranges::for_each(ids, std::cref(visit));
      } catch (const Error& error) {
        if (error.error_number() == ENOENT) return;
        log_warning("the pack " + quote(store_.stored_path(BackupFolder::packs, name)) +
                    " or its index cannot be read, so its chunks will be stored again; run 'gpucryptfs fsck'");
      }
    });
  }
  queue.finish();
}

ChunkId ChunkSink::add(ByteView chunk) {
  const ChunkId id = store_.chunker().id_of(chunk, [this](const ChunkId& candidate) {
    const Lock lock(mutex_);
    return is_used_.contains(candidate);
  });
  {
    const Lock lock(mutex_);
    if (!is_used_.insert_or_assign(id, true).second) return id;
  }
  Bytes stored = compress_chunk(chunk);
  bytes_added_ += stored.size();
  if (!dry_run_) writer_.add(id, chunk.size(), std::move(stored));
  return id;
}

bool ChunkSink::reuse(std::span<const Extent> extents) {
  const Lock lock(mutex_);
  return std::ranges::all_of(extents, [this](const Extent& extent) REQUIRES(mutex_) {
    const auto found = is_used_.find(extent.id);
    if (found != is_used_.end()) found->second = true;
    return found != is_used_.end();
  });
}

// A pack loses its index long before it is deleted, so a pack that has its index now will still exist when the snapshot
// reaches the store.
void ChunkSink::finish() {
  std::vector<std::string> written = writer_.finish();
  std::ranges::sort(written);
  const std::vector<std::string> packs = indexed_packs();
  if (std::ranges::includes(packs, packs_at_start_) && std::ranges::includes(packs, written)) return;

  Lock lock(mutex_);
  std::erase_if(is_used_, [](const auto& chunk) { return !chunk.second; });
  lock.unlock();  // The threads that read the indexes take it.
  visit_indexes(packs, [this](const ChunkId& id) REQUIRES(mutex_) { is_used_.erase(id); });
  lock.lock();
  if (is_used_.empty()) return;
  throw Error(
      "no snapshot was made, since a 'forget' scheduled a pack for deletion that this backup needs; run the backup "
      "again",
      Failure::failed, ESTALE);
}

}  // namespace gpucryptfs
