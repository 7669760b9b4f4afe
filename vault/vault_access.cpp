#include "vault/vault_access.hpp"

#include "keywrap/config_file.hpp"
#include "keywrap/unlock.hpp"

namespace gpucryptfs {

Config read_config_of(const std::filesystem::path& vault) {
  return read_config(open_vault_directory(vault).get(), vault.native());
}

Config& VaultAccess::config() { return config_ ? *config_ : config_.emplace(read_config_of(path_)); }

const Key256& VaultAccess::unlock() {
  const Config& stored = config();
  if (!master_key_) master_key_ = locked_copy(unlock_master_key(stored, read_credential_()));
  return *master_key_;
}

std::unique_ptr<Vault> VaultAccess::open_tree(Engine& engine, const VaultOptions& options) {
  if (options.writable && config_) throw std::logic_error("a writer has read the config before taking its lock");
  const auto open_keys = [&](const Descriptor& directory) {
    if (!config_) config_ = read_config(directory.get(), path_.native());
    return open_key_set(engine, *config_, unlock());
  };
  return std::make_unique<Vault>(path_, engine, open_keys, options);
}

}  // namespace gpucryptfs
