// fsck. docs/repair.md says what is checked, and what repair does and does not do.
#pragma once

#include "trees/report.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// Checks the config and all of the live tree. A vault that is open for writing is also repaired, and then closed; no
// handle may be open on it. Any other is not written to, and may have a live writer.
void check_vault(Vault& vault, const Key256& master_key, TreeReport& report);

}  // namespace gpucryptfs
