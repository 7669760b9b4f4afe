// Paths that are mount points, or are to become one.
#pragma once

#include "daemon/process/mount_options.hpp"
#include "storage/mount_table.hpp"

namespace gpucryptfs {

// The absolute path with no symlink in it. Works on a dead mount too. `what` names the path in an error.
std::filesystem::path resolve_path(const std::filesystem::path& path, std::string_view what);

// The vault mounted on `mount_point`, dead or alive. Throws if there is none.
VaultMount mount_at(const std::filesystem::path& mount_point);

// Throws unless this machine has FUSE and `vault` can go on `mount_point`. Returns that, resolved.
std::filesystem::path check_mount_point(const std::filesystem::path& vault, const std::filesystem::path& mount_point,
                                        const MountOptions& options);
// The part of that which concerns what the mount would hide.
void check_nothing_hidden(const std::filesystem::path& mount_point, const MountOptions& options);

}  // namespace gpucryptfs
