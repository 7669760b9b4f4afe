#include "daemon/fuse/inodes.hpp"

#include "common/error.hpp"

namespace gpucryptfs {

Attributes Inode::report(Attributes attributes) {
  cache.reported(attributes.st_size);
  attributes.st_ino = shown_number;
  return attributes;
}

InodeTable::InodeTable(Tree& tree) : shown_numbers_(tree.has_unique_inode_numbers()) {
  remember({tree.root(), tree.attributes(tree.root())});
}

std::shared_ptr<Inode> InodeTable::remember(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  auto found = known_.find(id_of(entry.node));
  if (found == known_.end()) {
    found =
        known_.emplace(id_of(entry.node), Known{std::make_shared<Inode>(entry.node, shown_numbers_.take(entry))}).first;
  }
  ++found->second.lookups;
  return found->second.inode;
}

void InodeTable::forget(uint64_t number, uint64_t lookups) {
  decltype(known_)::node_type forgotten;  // Destroyed after the lock is released.
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(number);
  if (found == known_.end() || number == kRootId) return;
  found->second.lookups -= std::min(lookups, found->second.lookups);
  if (found->second.lookups > 0) return;
  shown_numbers_.release(found->second.inode->shown_number, found->second.inode->node);
  forgotten = known_.extract(found);
}

std::shared_ptr<Inode> InodeTable::at(uint64_t number) const {
  const std::shared_lock lock(mutex_);
  const auto found = known_.find(number);
  if (found == known_.end()) throw os_error("cannot find an inode", ESTALE);
  return found->second.inode;
}

}  // namespace gpucryptfs
