// The store's side of one node, for what the tree hides: files that do not open, and damaged attributes.
#pragma once

#include "storage/store_calls.hpp"
#include "vault/live/live_tree.hpp"

namespace gpucryptfs {

// A vault's writer gives itself temporary permissions where it lacks them, so only one thread may work on the node.
class StoredInode {
 public:
  StoredInode(Vault& vault, const PlainNodePtr& node)
      : vault_(vault), node_(live_node(node)), path_fd_(vault.tree().hold_open(node_)) {}

  [[nodiscard]] int path_fd() const { return path_fd_->get(); }
  // A regular file, with O_RDONLY or O_RDWR. Reading leaves its access time alone where the system allows that.
  [[nodiscard]] DescriptorPtr open(int access) const;
  // Returns the intact attributes. The others are reported as damage to `path`.
  std::vector<PlainXattr> xattrs(const WalkPath& path, TreeReport& report) const;

 private:
  Vault& vault_;
  const NodePtr node_;
  const DescriptorPtr path_fd_;
};

}  // namespace gpucryptfs
