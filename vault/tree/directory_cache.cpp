#include "vault/tree/directory_cache.hpp"

#include <fcntl.h>
#include <array>
#include <climits>
#include <ranges>
#include <utility>

namespace gpucryptfs {
namespace {

// So that a check costs little at any depth.
constexpr size_t kMostCheckedLevels = 24;

Error moved_directory_error() { return os_error("cannot use a directory that another process has moved", ESTALE); }

}  // namespace

Error Location::gone() const { return os_error("cannot reach an entry", node_->directory ? ENOENT : ESTALE); }

int Location::base() const {
  if (!base_) throw gone();
  return base_->get();
}

void Location::check_same_inode(const struct stat& status) const {
  node_->mutex.is_held();
  if (node_->directory ? !S_ISDIR(status.st_mode) : !node_->is_inode_of(status)) throw gone();
  if (node_->directory && compares_numbers_ && !node_->matches(status)) throw moved_directory_error();
}

struct stat Location::status() const {
  if (stored_name_.empty()) return status_of(base());
  const auto status = status_at(base(), stored_name_);
  if (!status) throw gone();
  check_same_inode(*status);
  return *status;
}

DescriptorPtr Location::hold_open() const {
  const int directory = base();
  if (stored_name_.empty()) return base_;
  Descriptor path_fd = open_path_at(directory, stored_name_);
  if (!path_fd) throw errno == ENOENT ? gone() : os_error("cannot reach an entry");
  check_same_inode(status_of(path_fd.get()));
  return std::make_shared<Descriptor>(std::move(path_fd));
}

Location::Arguments Location::arguments() const {
  if (stored_name_.empty()) return {AT_FDCWD, path_through(base()), 0};
  std::ignore = status();
  return {base(), stored_name_, AT_SYMLINK_NOFOLLOW};
}

DescriptorPtr DirectoryCache::descriptor_of(const NodePtr& directory) {
  // Climbs to an ancestor that has a descriptor and comes down again. A rename on the way makes it start again.
  while (true) {
    std::vector<NodePtr> below;
    NodePtr node = directory;
    DescriptorPtr descriptor;
    while (!(descriptor = find(node))) {
      auto link = any_link(*node);
      if (!link) break;
      below.push_back(std::exchange(node, std::move(link->parent)));
    }
    if (!descriptor) {
      // `node` is gone. Its child was moved out first, unless another process did the removing.
      const auto link = below.empty() ? std::nullopt : any_link(*below.back());
      if (below.empty() || (link && link->parent == node)) return nullptr;
    }
    for (; descriptor && !below.empty(); below.pop_back()) {
      descriptor = open_child(node, descriptor->get(), below.back());
      node = below.back();
    }
    if (descriptor) return descriptor;
  }
}

DescriptorPtr DirectoryCache::open_child(const NodePtr& parent, int parent_descriptor, const NodePtr& child) {
  const SharedLock parent_lock(parent->directory->entries);
  const Lock lock(child->mutex);
  if (child->links.empty() || child->links[0].parent != parent) return nullptr;
  Descriptor path_fd = open_path_at(parent_descriptor, child->links[0].stored_name, O_DIRECTORY);
  check_os(path_fd.get(), "cannot enter a directory");
  if (compares_numbers_ && !child->matches(status_of(path_fd.get()))) throw moved_directory_error();
  return descriptors_.add(child, std::make_shared<Descriptor>(std::move(path_fd)));
}

Location DirectoryCache::locate(const NodePtr& node, Route route) {
  while (true) {
    Location location;
    location.node_ = node.get();
    location.compares_numbers_ = compares_numbers_;
    location.node_lock_ = std::unique_lock<std::mutex>(node->mutex);
    node->mutex.is_held();
    location.base_ = node->directory ? find(node) : node->descriptor;
    if ((location.base_ && route == Route::shortest) || node->links.empty()) return location;

    location.parent_ = node->links.back().parent;
    location.node_lock_.unlock();
    location.base_ = descriptor_of(location.parent_);
    location.parent_lock_ = std::shared_lock<std::shared_mutex>(location.parent_->directory->entries);
    location.node_lock_.lock();
    const auto link = std::ranges::find(node->links.rbegin(), node->links.rend(), location.parent_, &Link::parent);
    if (link != node->links.rend() && (!node->descriptor || route == Route::by_name)) {
      location.stored_name_ = link->stored_name;
      location.link_ = &*link;
      return location;
    }
  }
}

void DirectoryCache::check_path(const NodePtr& directory) {
  if (!compares_numbers_ || directory->id == kRootId) return;
  std::array<NodePtr, kMostCheckedLevels> levels;
  std::array<char, PATH_MAX> path;  // It is filled from its end.
  char* start = path.end();
  NodePtr top = directory;
  for (NodePtr& level : levels) {
    if (top->id == kRootId) break;
    level = top;
    const Lock lock(level->mutex);
    if (level->links.empty()) return;  // It is gone, as its user will find.
    const Link& link = level->links.back();
    if (std::cmp_greater_equal(link.stored_name.size(), start - path.begin())) break;
    --start;
    *start = top == directory ? '\0' : '/';
    start = std::ranges::copy_backward(link.stored_name, start).out;
    top = link.parent;
  }
  const DescriptorPtr base = descriptor_of(top);
  struct stat status{};
  if (!base) return;
  if (fstatat(base->get(), start, &status, AT_SYMLINK_NOFOLLOW) == 0 && directory->matches(status)) return;

  // This process may be in the midst of a rename, or may lack the right to look.
  for (const NodePtr& level : levels | std::views::reverse) {
    if (!level) continue;
    const Location location = locate(level, Route::by_name);
    if (!location || location.link() == nullptr) continue;
    const bool is_there = fstatat(location.base(), location.stored_name_.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (is_there ? !level->matches(status) : errno == ENOENT) throw moved_directory_error();
  }
}

DescriptorPtr DirectoryCache::find(const NodePtr& directory) {
  if (directory->id == kRootId) return directory->root_descriptor();
  return descriptors_.find(directory).value_or(nullptr);
}

}  // namespace gpucryptfs
