#include "vault/upgrade.hpp"

namespace gpucryptfs {

bool needs_upgrade(const Config& config) { return config.settings.format == FormatVersion::v1; }

void upgrade_if_needed(Engine& /*engine*/, VaultAccess& /*access*/) {}

}  // namespace gpucryptfs
