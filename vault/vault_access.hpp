// The one way to unlock a vault, for the commands, the daemon and the library.
#pragma once

#include "keywrap/config.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// For a vault that is not to be unlocked, so the config is not authenticated.
Config read_config_of(const std::filesystem::path& vault);

// Reads the config and asks for the credential as late as it can, and only once. It does not keep the credential. It
// keeps the master key, in locked memory, so a process that lives long should destroy it as soon as it can.
class VaultAccess {
 public:
  // It may prompt. It runs after the config has been read, so it may also look at `config()` and refuse.
  using ReadCredential = std::function<Credential()>;

  VaultAccess(std::filesystem::path path, ReadCredential read_credential)
      : path_(std::move(path)), read_credential_(std::move(read_credential)) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // Needs no credential, so that a command that is bound to fail can do so before the prompt.
  Config& config();
  // Authenticates `config()`, and returns the master key. It starts no thread and no GPU, so a fork may follow.
  const Key256& unlock();

  // Unlocks once the directory is known to be fit and no other writer is in the way. A writer must call this before the
  // others, since the keys can be rotated until it has its lock. The result needs `engine`, but not this object.
  std::unique_ptr<Vault> open_tree(Engine& engine, const VaultOptions& options = {});

 private:
  std::filesystem::path path_;
  ReadCredential read_credential_;
  std::optional<Config> config_;
  std::shared_ptr<const Key256> master_key_;
};

}  // namespace gpucryptfs
