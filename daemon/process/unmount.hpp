#pragma once

#include <filesystem>

namespace gpucryptfs {

// Returns once the daemon has closed the vault and let go of its lock, and throws if closing failed. A busy mount is
// left as it is, and a dead one is cleared.
void unmount_vault(const std::filesystem::path& mount_point);

enum class Detach : uint8_t {
  if_unused,  // Otherwise throws with EBUSY.
  lazily,
};

// Only takes a FUSE mount off its mount point, through fusermount3 if this process may not.
void detach_mount(const std::filesystem::path& mount_point, Detach how);

}  // namespace gpucryptfs
