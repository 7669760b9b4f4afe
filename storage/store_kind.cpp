#include "storage/store_kind.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace gpucryptfs {

bool syncfs_reaches_disk(int descriptor) {
  // <linux/magic.h> lacks these, at least on older systems.
  constexpr uint32_t kBcachefs = 0xca451a4e;
  constexpr uint32_t kExfat = 0x2011bab0;
  constexpr uint32_t kNtfs3 = 0x7366746e;
  constexpr uint32_t kZfs = 0x2fc12fc1;
  constexpr auto kReached = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC,
       OVERLAYFS_SUPER_MAGIC, NFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC, kBcachefs, kExfat, kNtfs3, kZfs});
  struct statfs store{};
  return fstatfs(descriptor, &store) == 0 && std::ranges::count(kReached, static_cast<uint32_t>(store.f_type)) > 0;
}

bool locks_may_be_local(int descriptor) {
  struct statfs store{};
  struct stat status{};
  if (fstatfs(descriptor, &store) < 0 || fstat(descriptor, &status) < 0) return true;
  // FUSE on a block device, as for exFAT and NTFS, has only the one mount.
  return (store.f_type == FUSE_SUPER_MAGIC && major(status.st_dev) == 0) || store.f_type == V9FS_MAGIC;
}

}  // namespace gpucryptfs
