// What `status` and `info` report of a running mount.
#pragma once

#include <optional>

#include "engine/engine.hpp"
#include "tools/cli/facts.hpp"

namespace gpucryptfs {

// The engine chosen, and the GPU's name or why there is none.
void add_engine_facts(Facts& facts, const EngineReport& engine);

Facts facts_of_mount_at(const std::string& mount_point);

// Nothing unless the vault has a mount that answers this user.
std::optional<Facts> facts_of_mount_of(const std::string& vault_path);

}  // namespace gpucryptfs
