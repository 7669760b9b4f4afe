#include "vault/tree/node.hpp"

namespace gpucryptfs {
namespace {

// Lets go of a chain of ancestors in a loop, since recursion would overflow the stack in a very deep tree.
void release_without_recursion(NodePtr node) {
  thread_local std::vector<NodePtr>* waiting = nullptr;
  if (waiting != nullptr) {
    waiting->push_back(std::move(node));
    return;
  }
  std::vector<NodePtr> queue;
  waiting = &queue;
  node.reset();
  while (!queue.empty()) {
    const NodePtr next = std::move(queue.back());
    queue.pop_back();
  }
  waiting = nullptr;
}

}  // namespace

NodePtr Directory::child(const std::string& name) {
  const Lock lock(children_mutex);
  const auto found = children.find(name);
  return found == children.end() ? nullptr : found->second.lock();
}

void Directory::set_child(const std::string& name, const NodePtr& node) {
  const Lock lock(children_mutex);
  children.insert_or_assign(name, node);
}

NodePtr Directory::take_child(const std::string& name) {
  const Lock lock(children_mutex);
  const auto taken = children.extract(name);
  return taken ? taken.mapped().lock() : nullptr;
}

Node::Node(uint64_t node_id, const struct stat& status)
    : PlainNode(node_id),
      type(status.st_mode & S_IFMT),
      device(status.st_dev),
      inode_number(status.st_ino),
      directory(S_ISDIR(status.st_mode) ? std::make_unique<Directory>() : nullptr) {}

Node::~Node() {
  for (Link& link : links) {
    {
      Directory& parent = *link.parent->directory;
      const Lock lock(parent.children_mutex);
      // A new node may have taken the name already.
      const auto found = parent.children.find(link.name);
      if (found != parent.children.end() && found->second.expired()) parent.children.erase(found);
    }
    release_without_recursion(std::move(link.parent));
  }
}

bool Node::matches(const struct stat& status) const {
  return (status.st_mode & S_IFMT) == type && status.st_dev == device && status.st_ino == inode_number;
}

bool Node::is_inode_of(const struct stat& status) const {
  if (!descriptor) return matches(status);
  // Asked afresh, since some stores change their numbers. Others repeat them, and then only the link count tells.
  const struct stat held = status_of(descriptor->get());
  return (status.st_mode & S_IFMT) == type && status.st_dev == held.st_dev && status.st_ino == held.st_ino &&
         (held.st_nlink > 0 || status.st_nlink == 0);
}

void erase_link(Node& node, const NodePtr& parent, std::string_view name) {
  std::erase_if(node.links, [&](const Link& link) { return link.parent == parent && link.name == name; });
}

void add_link(const NodePtr& node, Link link) {
  const NodePtr parent = link.parent;
  const std::string name = link.name;
  move_link(node, parent, name, std::move(link));
}

void move_link(const NodePtr& node, const NodePtr& old_parent, std::string_view old_name, Link link) {
  const Lock lock(node->mutex);
  erase_link(*node, old_parent, old_name);
  link.parent->directory->set_child(link.name, node);
  node->links.push_back(std::move(link));
  if (!node->file) node->descriptor.reset();
}

std::optional<Link> any_link(Node& node) {
  const Lock lock(node.mutex);
  if (node.links.empty()) return std::nullopt;
  return node.links.back();
}

}  // namespace gpucryptfs
