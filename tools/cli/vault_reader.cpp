#include "tools/cli/vault_reader.hpp"

#include "keywrap/config_file.hpp"
#include "keywrap/unlock.hpp"

namespace gpucryptfs {

VaultReader::VaultReader(Arguments& arguments) : unlock_(arguments), engine_option_(arguments) {
  arguments.positional("VAULT", path_, "The vault's directory");
}

Vault& VaultReader::open(const VaultOptions& options) {
  Engine& engine = engine_.emplace(engine_option_.options());
  const auto unlock = [&](const Descriptor& directory) -> std::shared_ptr<KeySet> {
    const Config config = read_config(directory.get(), path_);
    master_key_ = unlock_master_key(config, unlock_.read());
    return open_key_set(engine, config, master_key_);
  };
  return vault_.emplace(path_, engine, unlock, options);
}

}  // namespace gpucryptfs
