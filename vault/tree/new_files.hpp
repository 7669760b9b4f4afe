// The new files of one directory whose headers may not be on the disk. A sync of the directory must cover those, or
// else a power cut would leave names that lead to no file.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "common/mutex.hpp"
#include "vault/contents/markers.hpp"

namespace gpucryptfs {

// Thread-safe. Its mutex is of the last rank in node.hpp.
class NewFiles {
 public:
  // Call it once the header has been written.
  void add(const Markers& markers, const std::string& stored_name) {
    const Lock lock(mutex_);
    forget_synced(markers);
    store_syncs_begun_ = markers.store_syncs_begun();
    are_many_ |= names_.size() == kMostNames;
    if (!are_many_) names_.push_back(stored_name);
  }

  // Returns whether it may have been one of them.
  bool remove(const Markers& markers, const std::string& stored_name) {
    const Lock lock(mutex_);
    forget_synced(markers);
    return std::erase(names_, stored_name) > 0 || are_many_;
  }

  // Their stored names, or nothing if there are so many that syncing the store is quicker.
  std::optional<std::vector<std::string>> names(const Markers& markers) {
    const Lock lock(mutex_);
    forget_synced(markers);
    return are_many_ ? std::nullopt : std::optional(names_);
  }

 private:
  static constexpr size_t kMostNames = 32;

  void forget_synced(const Markers& markers) REQUIRES(mutex_) {
    if (store_syncs_begun_ >= markers.last_store_sync_done()) return;
    names_.clear();
    are_many_ = false;
  }

  Mutex mutex_;
  std::vector<std::string> names_ GUARDED_BY(mutex_);
  bool are_many_ GUARDED_BY(mutex_) = false;
  uint64_t store_syncs_begun_ GUARDED_BY(mutex_) = 0;  // When the last was added. A later one covers them all.
};

}  // namespace gpucryptfs
