// The directories of a tree on the host. Only the latest keep a descriptor, and the others are reached again by name
// from the nearest that has one. So a walk needs neither a descriptor for each level, nor a whole path for each entry.
#pragma once

#include "common/bounded_cache.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {

class HostDirectory;
using HostDirectoryPtr = std::shared_ptr<const HostDirectory>;

// Thread-safe. All descriptors are O_PATH ones.
class HostDirectory {
 public:
  // The top of a tree. It keeps its descriptor.
  explicit HostDirectory(Descriptor top);
  // The name is followed only if `is_symlink`, so nothing else can lead out of the tree.
  HostDirectory(HostDirectoryPtr parent, std::string name, Descriptor opened, bool is_symlink = false);
  ~HostDirectory() { latest_->erase(this); }

  // Throws ENOENT if the directory had to be reached again, and has lost its name.
  [[nodiscard]] DescriptorPtr hold_open() const;

 private:
  using Latest = BoundedCache<const HostDirectory*, DescriptorPtr>;

  const std::shared_ptr<Latest> latest_;  // Of the whole tree.
  const DescriptorPtr top_;               // Only the top has this, and only the others have the rest.
  const HostDirectoryPtr parent_;
  const std::string name_;
  const bool is_symlink_ = false;
};

}  // namespace gpucryptfs
