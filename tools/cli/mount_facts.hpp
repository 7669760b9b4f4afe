// What `status` and `info` report of a running mount.
#pragma once

#include <optional>

#include "tools/cli/facts.hpp"

namespace gpucryptfs {

Facts facts_of_mount_at(const std::string& mount_point);

// Nothing unless the vault has a mount that answers this user.
std::optional<Facts> facts_of_mount_of(const std::string& vault_path);

}  // namespace gpucryptfs
