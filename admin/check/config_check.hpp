#pragma once

#include <filesystem>

#include "trees/report.hpp"

namespace gpucryptfs {

// Checks both copies of the config. With `repair`, replaces a bad or outdated one by the copy that opens the vault.
void check_config(const std::filesystem::path& vault, const Key256& master_key, bool repair, TreeReport& report);

}  // namespace gpucryptfs
