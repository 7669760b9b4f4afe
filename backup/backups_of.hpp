#pragma once

#include "backup/repository/catalog.hpp"
#include "vault/vault_access.hpp"

namespace gpucryptfs {

// Unlocks the vault, unless that has been done. The result needs `engine`, but not `access`.
inline Backups backups_of(VaultAccess& access, Engine& engine) {
  const Key256& master_key = access.unlock();
  return {engine, access.path(), access.config(), master_key};
}

}  // namespace gpucryptfs
