// Descriptors for the directories that were used last, and through them the way to any node's stored inode.
#pragma once

#include "common/bounded_cache.hpp"
#include "common/error.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {

// How system calls reach a node. It holds the node's mutex, and keeps the name that it uses from changing.
class Location {
 public:
  // False if the inode is gone. The other calls then throw ESTALE (ENOENT for a directory), as they do when another
  // process has taken the name away or given it to another inode. The kernel answers that by looking the path up again.
  explicit operator bool() const { return base_ != nullptr; }

  [[nodiscard]] struct stat status() const;
  [[nodiscard]] DescriptorPtr hold_open() const;

  // The three arguments of a call such as fchownat.
  struct Arguments {
    int directory;
    std::string path;
    int flags;
  };
  [[nodiscard]] Arguments arguments() const;

  // Null unless it was reached by a name, which is then in the directory `base`.
  [[nodiscard]] const Link* link() const { return link_; }
  [[nodiscard]] int base() const;

 private:
  friend class DirectoryCache;

  [[nodiscard]] Error gone() const;
  void check_same_inode(const struct stat& status) const;

  const Node* node_ = nullptr;
  bool compares_numbers_ = false;
  DescriptorPtr base_;       // The inode's own descriptor, or else its parent's,
  std::string stored_name_;  // with its name there.
  const Link* link_ = nullptr;
  NodePtr parent_;
  std::shared_lock<std::shared_mutex> parent_lock_;
  std::unique_lock<std::mutex> node_lock_;
};

// Thread-safe. It keeps the cached directories' nodes alive, and so what they have learned.
class DirectoryCache {
 public:
  // A directory can be in use for long with no descriptor. Unless `compares_numbers`, it is still reached once its
  // store has changed its inode number.
  DirectoryCache(size_t capacity, bool compares_numbers)
      : compares_numbers_(compares_numbers), descriptors_(std::max<size_t>(capacity, 1)) {}

  // Both need their caller to hold no lock of rank 2 or later.
  // An O_PATH descriptor, or null if the directory is gone. No path is built, so any depth works.
  DescriptorPtr descriptor_of(const NodePtr& directory);
  // `by_name` passes over an open file's descriptor, which cannot tell whether the name still leads to it.
  enum class Route : uint8_t { shortest, by_name };
  Location locate(const NodePtr& node, Route route = Route::shortest);

  // Throws ESTALE if another process has moved or replaced this directory, or one of those above it.
  void check_path(const NodePtr& directory);

  // For a directory that has lost its name.
  void drop(const NodePtr& directory) { descriptors_.erase(directory); }

 private:
  DescriptorPtr find(const NodePtr& directory);
  DescriptorPtr open_child(const NodePtr& parent, int parent_descriptor, const NodePtr& child);

  const bool compares_numbers_;
  BoundedCache<NodePtr, DescriptorPtr> descriptors_;
};

}  // namespace gpucryptfs
