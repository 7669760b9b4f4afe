// The config's two copies in a vault's directory. `vault_name` is that directory's path, for messages.
#pragma once

#include <functional>

#include "keywrap/config.hpp"

namespace gpucryptfs {

inline constexpr const char* kConfigName = "gpucryptfs.conf";
inline constexpr const char* kSpareConfigName = "gpucryptfs.conf.spare";

// Writes nothing. Takes the spare, with a warning, if the main copy is missing or damaged. Throws if the directory is
// not a vault, has a newer format, or has no sound copy.
Config read_config(int vault_directory, std::string_view vault_name);

// The copy of this name alone. The error says what is wrong with "it", and has ENOENT if it is missing.
Config read_config_copy(int vault_directory, const char* name);

// Replaces both copies, each atomically, and waits for the disk. To change an existing config, hold flock on the
// directory from before reading it until this returns.
void write_config(int vault_directory, std::string_view vault_name, const Config& config);

// Writes a new vault's config, unless another process has just done so, then calls `announce`. If either throws, the
// config is removed again.
void write_first_config(int vault_directory, std::string_view vault_name, const Config& config,
                        const std::function<void()>& announce);

}  // namespace gpucryptfs
