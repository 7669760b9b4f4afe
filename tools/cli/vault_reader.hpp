#pragma once

#include "tools/cli/credential_options.hpp"
#include "tools/cli/engine_option.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// The VAULT argument of a command that uses it with no mount, with the options to unlock it and to choose an engine.
class VaultReader {
 public:
  explicit VaultReader(Arguments& arguments);

  // Asks for the password only once all else is in order. Call it once; the vault lives as long as this.
  Vault& open(const VaultOptions& options = {});
  // After `open`.
  [[nodiscard]] const Key256& master_key() const { return master_key_; }

 private:
  std::string path_;
  UnlockOptions unlock_;
  EngineOption engine_option_;
  Key256 master_key_;
  std::optional<Engine> engine_;
  std::optional<Vault> vault_;
};

}  // namespace gpucryptfs
