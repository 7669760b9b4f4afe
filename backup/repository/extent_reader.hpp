// Reading the contents of a snapshot's files.
#pragma once

#include "backup/repository/packs.hpp"
#include "backup/repository/snapshot.hpp"
#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. It holds no backup lock, so it follows chunks that move to other packs meanwhile.
class ExtentReader {
 public:
  explicit ExtentReader(const BackupStore& store) : store_(store), packs_(std::make_shared<PackReader>(store)) {}

  Bytes read(const Extent& extent);
  // Whether a pack's table has the chunk. The tables may be out of date.
  bool lists(const ChunkId& id) { return current()->lists(id); }

 private:
  std::shared_ptr<PackReader> current();
  // Nothing if reading the tables again would bring nothing new.
  std::shared_ptr<PackReader> successor_of(const std::shared_ptr<PackReader>& failed, const Error& failure);

  const BackupStore& store_;
  Mutex mutex_;
  std::shared_ptr<PackReader> packs_ GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point last_listing_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
