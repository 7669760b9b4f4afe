// The parts of check_vault that have files of their own.
#pragma once

#include "vault/live/stored_inode.hpp"

namespace gpucryptfs {

// Checks both copies of the config. With `repair`, replaces a bad or outdated one by the copy that opens the vault.
void check_config(const std::filesystem::path& vault, const Key256& master_key, bool repair, TreeReport& report);

// Reports a regular file's damage and, in a writable vault, records the present length of a file whose mismatch a
// leftover marker explains. Returns whether the file would read the same with those markers gone.
bool check_file(Vault& vault, const WalkedEntry& file, const StoredInode& inode, TreeReport& report);

}  // namespace gpucryptfs
