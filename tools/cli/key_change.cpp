#include "tools/cli/key_change.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "common/log.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/unlock.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

KeyChange::KeyChange(Arguments& arguments) : unlock_(arguments) {
  arguments.positional("VAULT", path_, "The vault's directory");
}

Config& KeyChange::read() {
  directory_ = open_vault_directory(path_);
  config_ = read_config(directory_.get(), path_);
  check_changeable(config_);
  check_os(faccessat(directory_.get(), ".", W_OK, 0), "cannot change the vault " + quote(path_));
  return config_;
}

const Key256& KeyChange::unlock() {
  credential_ = unlock_.read();
  master_key_ = unlock_master_key(config_, credential_);
  return master_key_;
}

void KeyChange::commit(std::string_view what_they_do) {
  commit_config(directory_.get(), path_, config_, master_key_);
  log_warning(
      fmt::format("any exported key file is now out of date: it {}; make a new one with 'gpucryptfs key export', "
                  "and delete the old",
                  what_they_do));
  for (const std::string& name : other_config_copies(directory_.get())) {
    log_warning(
        fmt::format("{} in the vault looks like an old config, and if so it {}; delete it", quote(name), what_they_do));
  }
}

}  // namespace gpucryptfs
