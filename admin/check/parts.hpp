// The parts of check_vault that have files of their own.
#pragma once

#include "vault/live/stored_inode.hpp"
#include "vault/vault_access.hpp"

namespace gpucryptfs {

// Checks the copies of the config. With `repair`, replaces a bad or outdated one by the copy that opens the vault.
void check_config(VaultAccess& access, bool repair, TreeReport& report);

// Reports a regular file's damage.
void check_file(LiveTree& tree, const FileContext& context, const WalkedEntry& file, const StoredInode& inode,
                TreeReport& report);

// Takes the entry at this path as it is, with all that it holds.
void accept_entry(Vault& vault, const std::string& path, TreeReport& report);

}  // namespace gpucryptfs
