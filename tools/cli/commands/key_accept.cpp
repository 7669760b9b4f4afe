#include <fmt/format.h>

#include "admin/keys/config_merge.hpp"
#include "common/log.hpp"
#include "common/text.hpp"
#include "tools/cli/old_keys.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

class AcceptCommand final : public VaultCommand {
 public:
  explicit AcceptCommand(Arguments& arguments) : VaultCommand(arguments, Uses::config), old_keys_(arguments) {
    arguments.flag("--force", force_,
                   "Go on although a copy of the config has keys that your passwords do not open. What was written "
                   "under them will not open");
    arguments.json_flag(json_);
  }

  void run() override {
    check_changeable(access().config());
    std::vector<Credential> credentials = old_keys_.secrets();
    credentials.insert(credentials.begin(), read_credential());
    const Accepted accepted = accept_config(engine(), vault_path_, credentials, {force_, old_keys_.drops_slots()});
    if (accepted.lacks_keys)
      log_warning("the vault once had newer keys, and what was written under them will not open");
    if (accepted.has_new_epoch) {
      log_warning("any exported key file is now out of date; make a new one with 'gpucryptfs key export'");
      if (const Config config = read_config_of(vault_path_);
          std::ranges::count(config.slots, RecoveryKeySlot::kKind, &Slot::kind) == 0)
        log_warning("the vault has no recovery key now; 'gpucryptfs key add --new-recovery-key' makes one");
    }
    for (const uint32_t id : accepted.revived_slots) {
      log_warning(
          fmt::format("slot {} has a secret that the newer config lacked; if you had retired that secret, change or "
                      "remove it again",
                      id));
    }
    for (const uint32_t id : accepted.doubtful_write_only_keys) {
      log_warning(fmt::format("the write-only key {} works under this config; if you had revoked it, revoke it again",
                              backup_key_name(id)));
    }

    std::vector<Facts> dropped;
    std::vector<Facts> keys;
    std::string text = accepted.was_needed ? "Accepted the config, so the vault can be written again.\n"
                                           : "The config is the newest one, and in conflict with none.\n";
    for (const Slot& slot : accepted.dropped_slots) {
      dropped.emplace_back().number("id", slot.id).text("kind", slot.kind());
      text += fmt::format("Slot {} of one of the copies was not kept; it held {}.\n", slot.id, slot.description());
    }
    for (const uint32_t id : accepted.dropped_write_only_keys) {
      keys.emplace_back().text("id", backup_key_name(id));
      text += fmt::format(
          "The write-only key {} no longer works; make another with 'gpucryptfs key write-only'. "
          "If it was stolen, also run 'gpucryptfs key revoke'.\n",
          backup_key_name(id));
    }
    for (const std::string& path : accepted.set_aside)
      text += fmt::format("An old config is now {} in the vault.\n", quote(path));
    Facts facts;
    facts.flag("changed", accepted.was_needed).list("removed_slots", std::move(dropped));
    print(json_ ? facts.list("retired_write_only_keys", std::move(keys)).as_json() : text);
  }

 private:
  OldKeys old_keys_;
  bool force_ = false;
};

const Registered<AcceptCommand> accept_command(
    {.name = "key accept",
     .summary = "Go on with a config that was rolled back, or merge its conflict copies",
     .example = "gpucryptfs key accept vault"});

}  // namespace
}  // namespace gpucryptfs
