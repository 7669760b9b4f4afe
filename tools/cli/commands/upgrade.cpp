#include "vault/upgrade.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "tools/cli/old_keys.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

class UpgradeCommand final : public VaultCommand {
 public:
  explicit UpgradeCommand(Arguments& arguments)
      : VaultCommand(arguments), old_keys_(arguments, OldKeys::Dropping::never) {
    arguments.json_flag(json_);
  }

  void run() override {
    const std::vector<Credential> secrets = old_keys_.secrets();
    access().unlock();
    TreeJob("upgrading")
        .summarize(json_, "the rest is upgraded; run 'gpucryptfs fsck' to see the plain names of the damaged files",
                   [&](TreeReport& report, Facts& facts) {
                     const bool was_upgraded = upgrade_vault(engine(), access(), report);
                     access().prepare_to_write(engine());
                     KeyChange change(engine(), access());
                     const size_t old_count = change.old_slots().size();
                     for (const Credential& secret : secrets) change.give_secret(secret);
                     if (change.old_slots().size() < old_count) change.commit();

                     std::string text =
                         was_upgraded
                             ? fmt::format("Upgraded the vault and its {} to format {}.\n",
                                           counted(report.counts().files, "file", "files"), number_of(kNewestFormat))
                             : fmt::format("The vault has format {}, which is the newest.\n", number_of(kNewestFormat));
                     std::vector<Facts> slots;
                     for (const Slot& slot : change.old_slots()) {
                       slots.emplace_back().number("id", slot.id).text("kind", slot.kind());
                       text += fmt::format(
                           "Slot {} ({}) still works, but to outlast a change of keys it needs its secret once; give "
                           "that with --other-secret-file.\n",
                           slot.id, slot.kind());
                     }
                     for (const uint32_t id : change.old_write_only_keys()) {
                       text += fmt::format(
                           "The write-only key {} works until a password is next changed or removed, or the keys are "
                           "rotated.\n",
                           backup_key_name(id));
                     }
                     facts.flag("upgraded", was_upgraded)
                         .number("format", number_of(kNewestFormat))
                         .number("files", report.counts().files);
                     facts.list("old_slots", std::move(slots));
                     return text;
                   });
  }

 private:
  OldKeys old_keys_;
};

const Registered<UpgradeCommand> upgrade_command(
    {.name = "upgrade",
     .summary = "Bring a vault from an older version to the newest format",
     .example = "gpucryptfs upgrade vault --other-secret-file recovery.txt"});

}  // namespace
}  // namespace gpucryptfs
