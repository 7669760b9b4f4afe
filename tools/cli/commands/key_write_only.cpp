// The commands for write-only keys.
#include <fmt/format.h>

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
    const std::string key = backup_key_name(open_backups().issue_write_only_key(*file_));
    print(json_ ? Facts().text("file", *file_).text("key", key).as_json()
                : fmt::format("Wrote the key {} to {}. With it, 'gpucryptfs backup --write-key' needs no password.\n",
                              key, quote(*file_)));
  }

 private:
  std::optional<std::string> file_;
};

const Registered<WriteOnlyKeyCommand> write_only_key_command(
    {.name = "key write-only",
     .summary = "Make a key that can add backups but cannot read any",
     .example = "gpucryptfs key write-only vault --out laptop.key"});

}  // namespace
}  // namespace gpucryptfs
