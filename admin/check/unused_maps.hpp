// Finds the map files that no header uses any more, for a repair.
#pragma once

#include <chrono>
#include <set>
#include <string>

#include "common/mutex.hpp"
#include "trees/report.hpp"
#include "vault/live/stored_inode.hpp"

namespace gpucryptfs {

// Thread-safe.
class UnusedMaps {
 public:
  explicit UnusedMaps(Vault& vault);

  void note_file(const StoredInode& inode);
  // Comes after a walk that has reached every file.
  void remove_the_rest(TreeReport& report);

 private:
  const FileContext& context_;
  const Descriptor maps_;
  Mutex mutex_;
  std::set<std::string> in_use_ GUARDED_BY(mutex_);  // Paths from maps/. A folder's name alone keeps all that it holds.
};

}  // namespace gpucryptfs
