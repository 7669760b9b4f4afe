#include "daemon/fuse/inodes.hpp"

#include <utility>

#include "common/error.hpp"

namespace gpucryptfs {

Attributes Inode::report(Attributes attributes) {
  cache.reported(attributes.st_size);
  attributes.st_ino = shown_number;
  return attributes;
}

InodeTable::InodeTable(const PlainEntry& root, bool read_only, bool has_unique_numbers)
    : read_only_(read_only), shown_numbers_(has_unique_numbers) {
  remember(root);
}

std::shared_ptr<Inode> InodeTable::remember(const PlainEntry& entry) {
  const Lock lock(mutex_);
  auto found = known_.find(entry.node->id);
  if (found == known_.end()) {
    auto inode = std::make_shared<Inode>(entry.node, shown_numbers_.take(entry), read_only_);
    found = known_.emplace(entry.node->id, Known{std::move(inode)}).first;
    ++new_since_choice_;
  }
  ++found->second.lookups;
  return found->second.inode;
}

void InodeTable::forget(uint64_t number, uint64_t lookups) {
  decltype(known_)::node_type forgotten;  // Destroyed after the lock is released.
  const Lock lock(mutex_);
  const auto found = known_.find(number);
  if (found == known_.end() || number == kRootId) return;
  found->second.lookups -= std::min(lookups, found->second.lookups);
  if (found->second.lookups > 0) return;
  shown_numbers_.release(found->second.inode->shown_number, found->second.inode->node);
  forgotten = known_.extract(found);
}

std::shared_ptr<Inode> InodeTable::at(uint64_t number) const {
  const SharedLock lock(mutex_);
  const auto found = known_.find(number);
  if (found == known_.end()) throw os_error("cannot find an inode", ESTALE);
  return found->second.inode;
}

size_t InodeTable::size() const {
  const SharedLock lock(mutex_);
  return known_.size();
}

bool InodeTable::has_surplus(size_t limit) const {
  const SharedLock lock(mutex_);
  return known_.size() > limit && new_since_choice_ >= std::min<size_t>(limit / 8, 256);
}

size_t InodeTable::choose_surplus(size_t limit, std::span<uint64_t> numbers) {
  const Lock lock(mutex_);
  // Twice what has come, since some are in use. Earlier choices may not have taken effect yet.
  const size_t wanted = std::min({2 * std::exchange(new_since_choice_, 0), numbers.size(), limit});
  size_t count = 0;
  for (size_t visited = 0; count < wanted && visited < known_.bucket_count(); ++visited) {
    const size_t bucket = next_bucket_++ % known_.bucket_count();
    for (auto known = known_.begin(bucket); known != known_.end(bucket) && count < wanted; ++known) {
      if (known->first != kRootId) numbers[count++] = known->first;
    }
  }
  return count;
}

}  // namespace gpucryptfs
