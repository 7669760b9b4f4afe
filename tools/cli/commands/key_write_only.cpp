// The commands for write-only keys.
#include <fmt/format.h>

#include "admin/keys/key_change.hpp"
#include "common/text.hpp"
#include "tools/cli/facts.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

class WriteOnlyKeyCommand final : public VaultCommand {
 public:
  explicit WriteOnlyKeyCommand(Arguments& arguments) : VaultCommand(arguments) {
    arguments.text("--out", "FILE", file_, "The key file to make");
    arguments.json_flag(json_);
  }

  void run() override {
    if (!file_) throw usage_error("--out is required; see 'gpucryptfs key write-only --help'");
    access().prepare_to_write(engine());
    const std::string key = backup_key_name(KeyChange(engine(), access()).issue_write_only_key(*file_));
    print(json_ ? Facts().text("file", *file_).text("key", key).as_json()
                : fmt::format("Wrote the key {} to {}. With it, 'gpucryptfs backup --write-key' needs no password.\n",
                              key, quote(*file_)));
  }

 private:
  std::optional<std::string> file_;
};

class RevokeCommand final : public VaultCommand {
 public:
  explicit RevokeCommand(Arguments& arguments) : VaultCommand(arguments, Uses::config) {
    arguments.positional("ID", id_, "The write-only key's id, as 'key list' and 'snapshots' show it");
    arguments.json_flag(json_);
  }

  void run() override {
    access().prepare_to_write(engine());
    KeyChange change(engine(), access());
    const uint32_t id = change.write_only_key(id_);
    change.revoke(id);
    change.commit();
    print(json_ ? Facts().text("key", backup_key_name(id)).as_json()
                : fmt::format("Revoked the write-only key {}. Its backups so far stay, and no later one will count.\n",
                              backup_key_name(id)));
  }

 private:
  std::string id_;
};

const Registered<RevokeCommand> revoke_command({.name = "key revoke",
                                                .summary = "Accept no more backups from one write-only key",
                                                .example = "gpucryptfs key revoke vault 01a3f29c"});

const Registered<WriteOnlyKeyCommand> write_only_key_command(
    {.name = "key write-only",
     .summary = "Make a key that can add backups but cannot read any",
     .example = "gpucryptfs key write-only vault --out laptop.key"});

}  // namespace
}  // namespace gpucryptfs
