// Makes nodes, and finds the one that another name of the same inode already has.
#pragma once

#include "common/mutex.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {

// Thread-safe. Only inodes that were seen with several names are listed by number, which on some stores is no more
// than a hint.
class NodeTable {
 public:
  NodePtr make(const struct stat& status);
  NodePtr make(const struct stat& status, const Link& link);

  struct Match {
    NodePtr node;
    bool is_new = false;
  };
  // A listed node of this number that is not among `others`, or else a new node that has `link`.
  Match match_or_make(const struct stat& status, const Link& link, std::span<const NodePtr> others);

  // Call before giving the node a second name.
  void list(const NodePtr& node);

 private:
  void insert(const NodePtr& node) REQUIRES(mutex_);

  std::atomic<uint64_t> next_id_ = kRootId;
  Mutex mutex_;
  std::unordered_multimap<ino_t, std::weak_ptr<Node>> listed_ GUARDED_BY(mutex_);
  size_t size_at_next_sweep_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs
