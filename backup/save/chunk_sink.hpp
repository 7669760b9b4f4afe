// Takes the chunks of one backup, and stores those that are new.
#pragma once

#include <atomic>

#include "backup/repository/packs.hpp"
#include "backup/repository/snapshot.hpp"
#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. If `add` throws, the backup must fail: others may rely on the chunk already.
class ChunkSink {
 public:
  ChunkSink(const BackupStore& store, bool dry_run);

  ChunkId add(ByteView chunk);
  // Returns whether all these chunks are stored already, and notes that the backup relies on them.
  bool reuse(std::span<const Extent> extents);
  // Makes all durable. Throws if a chunk that the backup relies on has since been scheduled for deletion. Nothing may
  // run beside it.
  void finish();

  [[nodiscard]] uint64_t bytes_added() const { return bytes_added_; }

 private:
  [[nodiscard]] std::vector<std::string> indexed_packs() const;
  // Calls `visit` on other threads, under the mutex, which the caller must not hold.
  void visit_indexes(const std::vector<std::string>& names, const std::function<void(const ChunkId&)>& visit);

  const BackupStore& store_;
  const bool dry_run_;
  const std::vector<std::string> packs_at_start_;
  PackWriter writer_;
  std::atomic<uint64_t> bytes_added_ = 0;
  Mutex mutex_;
  std::unordered_map<ChunkId, bool, DigestHash> is_used_ GUARDED_BY(mutex_);  // Has every stored chunk.
};

}  // namespace gpucryptfs
