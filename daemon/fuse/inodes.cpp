#include "daemon/fuse/inodes.hpp"

#include "common/error.hpp"

namespace gpucryptfs {

std::shared_ptr<Inode> InodeTable::remember(const Entry& entry) {
  const NodePtr& node = entry.node;
  const std::lock_guard lock(mutex_);
  auto found = known_.find(id_of(node));
  if (found == known_.end()) found = known_.emplace(id_of(node), Known{std::make_shared<Inode>(node)}).first;
  ++found->second.lookups;
  found->second.inode->cache.reported(entry.attributes.st_size);
  return found->second.inode;
}

void InodeTable::forget(uint64_t number, uint64_t lookups) {
  decltype(known_)::node_type forgotten;  // Destroyed after the lock is released.
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(number);
  if (found == known_.end() || number == kRootId) return;
  found->second.lookups -= std::min(lookups, found->second.lookups);
  if (found->second.lookups == 0) forgotten = known_.extract(found);
}

std::shared_ptr<Inode> InodeTable::at(uint64_t number) const {
  const std::shared_lock lock(mutex_);
  const auto found = known_.find(number);
  if (found == known_.end()) throw os_error("cannot find an inode", ESTALE);
  return found->second.inode;
}

}  // namespace gpucryptfs
