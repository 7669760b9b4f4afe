// The inodes that the kernel knows. It forgets them under memory pressure, which bounds this table.
#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "daemon/fuse/cache_policy.hpp"
#include "daemon/fuse/shown_numbers.hpp"

namespace gpucryptfs {

struct Inode {
  Inode(NodePtr its_node, ino_t its_number) : node(std::move(its_node)), shown_number(its_number) {}

  // Call with all attributes that go to the kernel.
  Attributes report(Attributes attributes);

  const NodePtr node;
  const ino_t shown_number;
  CachePolicy cache;
  // Whether the mode had a set-user-ID or set-group-ID bit at the last open or chmod.
  std::atomic<bool> set_id = false;
};

// Thread-safe. The kernel's number for an inode is its node's id.
class InodeTable {
 public:
  explicit InodeTable(Tree& tree);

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

  ShownNumbers shown_numbers_;
  mutable std::shared_mutex mutex_;
  std::unordered_map<uint64_t, Known> known_;
};

}  // namespace gpucryptfs
