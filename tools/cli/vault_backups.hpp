#pragma once

#include "backup/repository/catalog.hpp"
#include "keywrap/config_file.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// For the commands that work on both the live tree and snapshots.
inline Backups backups_of(Vault& vault, const Key256& master_key) {
  const Config config = read_config(open_vault_directory(vault.path()).get(), vault.path().native());
  return {vault.contents().context().engine, vault.path(), config, master_key};
}

}  // namespace gpucryptfs
