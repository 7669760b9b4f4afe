// Reading a file of a snapshot at any offset.
#pragma once

#include <future>

#include "backup/repository/extent_reader.hpp"
#include "common/bounded_cache.hpp"
#include "common/mutex.hpp"
#include "trees/plain_file.hpp"

namespace gpucryptfs {

// A mount's requests are smaller than chunks, and several for one chunk come at once. Thread-safe.
class RecentChunks {
 public:
  using Chunk = std::shared_ptr<const Bytes>;

  explicit RecentChunks(const BackupStore& store) : store_(store) {}

  Chunk read(const Extent& extent);
  // For chunks that need not be kept. The first call reads the tables of all packs.
  ExtentReader& extents();

 private:
  const BackupStore& store_;
  BoundedCache<ChunkId, std::shared_future<Chunk>, ChunkIdHash> recent_{32};
  Mutex mutex_;
  std::optional<ExtentReader> extents_ GUARDED_BY(mutex_);
};

// It reads only the chunks that a range touches. `path` is for messages.
std::shared_ptr<PlainFile> open_saved_file(RecentChunks& chunks, std::shared_ptr<const SavedEntry> file,
                                           std::function<std::string()> path);

}  // namespace gpucryptfs
