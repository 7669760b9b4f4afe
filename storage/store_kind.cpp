#include "storage/store_kind.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>

namespace gpucryptfs {
namespace {

// <linux/magic.h> lacks these, at least on older systems.
constexpr uint32_t kBcachefs = 0xca451a4e;
constexpr uint32_t kExfat = 0x2011bab0;
constexpr uint32_t kNtfs3 = 0x7366746e;
constexpr uint32_t kZfs = 0x2fc12fc1;

// A filesystem can be relied on for one of these, and then also for all that come before it.
enum class Promise : uint8_t { nothing, working_syncfs, one_machine, unique_numbers, ordered_names };

Promise promise_of(int descriptor) {
  struct statfs store{};
  if (fstatfs(descriptor, &store) < 0) return Promise::nothing;
  const auto is = [&](std::initializer_list<uint32_t> types) {
    return std::ranges::count(types, static_cast<uint32_t>(store.f_type)) > 0;
  };
  if (is({EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, TMPFS_MAGIC})) return Promise::ordered_names;
  if (is({BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC})) return Promise::unique_numbers;
  if (is({OVERLAYFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC, kExfat, kZfs})) return Promise::one_machine;
  return is({RAMFS_MAGIC, NFS_SUPER_MAGIC, kBcachefs, kNtfs3}) ? Promise::working_syncfs : Promise::nothing;
}

}  // namespace

bool has_unique_numbers(int descriptor) { return promise_of(descriptor) >= Promise::unique_numbers; }
bool keeps_names_in_order(int descriptor) { return promise_of(descriptor) >= Promise::ordered_names; }

bool is_on_local_disk(int descriptor) { return promise_of(descriptor) >= Promise::one_machine; }
bool syncfs_reaches_disk(int descriptor) { return promise_of(descriptor) >= Promise::working_syncfs; }

bool locks_may_be_local(int descriptor) {
  struct statfs store{};
  struct stat status{};
  if (fstatfs(descriptor, &store) < 0 || fstat(descriptor, &status) < 0) return true;
  // FUSE on a block device, as for exFAT and NTFS, has only the one mount.
  return (store.f_type == FUSE_SUPER_MAGIC && major(status.st_dev) == 0) || store.f_type == V9FS_MAGIC;
}

}  // namespace gpucryptfs
