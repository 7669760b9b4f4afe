// Brings a vault of format 1 to the newest format. docs/format.md gives the order of the steps.
#pragma once

#include "trees/report.hpp"
#include "vault/vault_access.hpp"

namespace gpucryptfs {

// For whoever is about to write. It logs its progress and its findings. It takes the writers' lock alone and lets go of
// it, so the caller must not hold that. If another process is upgrading the vault, it waits for that. Afterwards
// `access` has the upgraded config.
void upgrade_if_needed(Engine& engine, VaultAccess& access);

// The same for a caller that shows the report itself. Damaged entries are reported and stay as they are. It throws if
// an entry could not be examined, and the next call then resumes. Returns false if there was nothing to do.
bool upgrade_vault(Engine& engine, VaultAccess& access, TreeReport& report);

}  // namespace gpucryptfs
