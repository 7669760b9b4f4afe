// The files and directories that have changed where syncfs does not reach: on a FUSE store, or on another filesystem
// within the vault. Each sync of the store syncs them one by one. On an ordinary store there are none.
#pragma once

#include "common/mutex.hpp"
#include "vault/contents/markers.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {

// Thread-safe. Its mutex is of the last rank in node.hpp.
class UnsyncedNodes {
 public:
  // `store` is on the markers' filesystem. Each node that waits costs a descriptor, hence `batch_size`.
  UnsyncedNodes(Markers& markers, int store, size_t batch_size);
  UnsyncedNodes(const UnsyncedNodes&) = delete;
  UnsyncedNodes& operator=(const UnsyncedNodes&) = delete;
  ~UnsyncedNodes();

  [[nodiscard]] bool syncfs_reaches(const Node& node) const { return node.device == reached_device_; }

  // Call it after a change, or hold the node's mutex across both. A file stays noted while it is open for writing.
  // `inode` may be null where syncfs reaches.
  void note(const NodePtr& node, const DescriptorPtr& inode);
  void forget(const Node& removed);

  // These sync the store, so the caller must hold no node's mutex. The first two leave a failure to the third.
  void sync_if_many();
  void sync_if_noted(const Node& node);
  void sync_if_changed();

 private:
  struct Noted {
    NodePtr node;
    DescriptorPtr path_fd;  // It follows renames, and keeps the store from renumbering the inode.
  };

  void sync_or_log();
  void sync_all();
  void sync_one(const Noted& noted);

  Markers& markers_;
  const std::optional<dev_t> reached_device_;
  const size_t batch_size_;
  std::atomic<bool> has_changed_ = false;  // Also where syncfs reaches.
  std::atomic<size_t> newly_noted_ = 0;
  std::atomic<bool> is_syncing_ = false;

  Mutex mutex_;
  std::unordered_map<uint64_t, Noted> by_id_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
