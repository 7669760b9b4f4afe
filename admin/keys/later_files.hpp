// A rotation keeps each file's size and time. So when an older copy of a vault is brought back over it, a tool that
// goes by those replaces the config, but leaves files that only the newer config opens.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/engine.hpp"
#include "keywrap/config.hpp"

namespace gpucryptfs {

// The stored path of a file, in the live tree or the backups, whose header has a generation that the config lacks.
// It changes nothing, so writers may be at work, and it passes over what it may not read.
std::optional<std::string> find_file_of_later_generation(Engine& engine, const std::filesystem::path& vault,
                                                         const Config& config, const Key256& master_key);

}  // namespace gpucryptfs
