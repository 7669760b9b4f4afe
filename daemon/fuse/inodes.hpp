// The inodes that the kernel knows. It forgets them under memory pressure, which bounds this table.
#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "daemon/fuse/cache_policy.hpp"
#include "vault/tree/tree.hpp"

namespace gpucryptfs {

struct Inode {
  explicit Inode(NodePtr its_node) : node(std::move(its_node)) {}

  const NodePtr node;
  CachePolicy cache;
  // Whether the mode had a set-user-ID or set-group-ID bit at the last open or chmod.
  std::atomic<bool> set_id = false;
};

// Thread-safe. The kernel's number for an inode is its node's id.
class InodeTable {
 public:
  explicit InodeTable(const NodePtr& root) { remember({.node = root}); }

  // Counts one look-up. Call it before replying, since the kernel may use the number at once.
  std::shared_ptr<Inode> remember(const Entry& entry);
  void forget(uint64_t number, uint64_t lookups);

  // ESTALE if it is unknown.
  [[nodiscard]] std::shared_ptr<Inode> at(uint64_t number) const;

 private:
  struct Known {
    std::shared_ptr<Inode> inode;
    uint64_t lookups = 0;
  };

  mutable std::shared_mutex mutex_;
  std::unordered_map<uint64_t, Known> known_;
};

}  // namespace gpucryptfs
