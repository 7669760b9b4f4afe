// The directories of a tree on the host. Only the latest keep a descriptor, and the others are reached again by name
// from the nearest that has one. So a walk needs neither a descriptor for each level, nor a whole path for each entry.
#pragma once

#include "storage/store_calls.hpp"

namespace gpucryptfs {

class HostDirectory;
using HostDirectoryPtr = std::shared_ptr<const HostDirectory>;

// Thread-safe. All descriptors are O_PATH ones.
class HostDirectory {
 public:
  // The top of a tree. It keeps its descriptor.
  explicit HostDirectory(Descriptor pinned);
  // The name is followed only if `is_symlink`, so nothing else can lead out of the tree.
  HostDirectory(HostDirectoryPtr parent, std::string name, Descriptor pinned, bool is_symlink = false);

  // Throws ENOENT if the directory had to be reached again, and has lost its name.
  [[nodiscard]] DescriptorPtr pin() const;

 private:
  struct Latest;

  void remember(const DescriptorPtr& pinned) const;

  const std::shared_ptr<Latest> latest_;  // Of the whole tree.
  const HostDirectoryPtr parent_;
  const std::string name_;
  const bool is_symlink_ = false;
  mutable std::weak_ptr<const Descriptor> pinned_;  // Under the mutex of `latest_`.
};

}  // namespace gpucryptfs
