#include "vault/tree/node_table.hpp"

namespace gpucryptfs {

NodePtr NodeTable::make(const struct stat& status) { return std::make_shared<Node>(next_id_++, status); }

NodePtr NodeTable::make(const struct stat& status, const Link& link) {
  NodePtr node = make(status);
  node->mutex.is_held();  // In effect, since no other thread knows the node yet.
  node->links.push_back(link);
  return node;
}

NodeTable::Match NodeTable::match_or_make(const struct stat& status, const Link& link,
                                          std::span<const NodePtr> others) {
  std::vector<NodePtr> seen;  // Outlives the lock.
  const Lock lock(mutex_);
  // An inode with one name may have had more, so its link count does not spare the search.
  for (auto [entry, end] = listed_.equal_range(status.st_ino); entry != end; ++entry) {
    const NodePtr& node = seen.emplace_back(entry->second.lock());
    if (node && node->matches(status) && std::ranges::count(others, node) == 0) return {node, false};
  }
  NodePtr node = make(status, link);
  if (!node->directory && status.st_nlink > 1) insert(node);
  return {std::move(node), true};
}

void NodeTable::list(const NodePtr& node) {
  const Lock lock(mutex_);
  for (auto [entry, end] = listed_.equal_range(node->inode_number); entry != end; ++entry) {
    if (!entry->second.owner_before(node) && !node.owner_before(entry->second)) return;
  }
  insert(node);
}

void NodeTable::insert(const NodePtr& node) {
  if (listed_.size() >= size_at_next_sweep_) {
    std::erase_if(listed_, [](const auto& entry) { return entry.second.expired(); });
    size_at_next_sweep_ = 2 * listed_.size() + 64;
  }
  listed_.emplace(node->inode_number, node);
}

}  // namespace gpucryptfs
