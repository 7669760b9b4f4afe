#include "admin/check/backup_check.hpp"
#include "admin/check/check.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

class FsckCommand final : public VaultCommand {
 public:
  explicit FsckCommand(Arguments& arguments) : VaultCommand(arguments) {
    arguments.flag("--repair", repair_, "Reseal what a crash interrupted, and mend the config's copies");
    arguments.json_flag(json_);
  }

  void run() override {
    Vault& vault = open_tree({.writable = repair_, .repairing = repair_});
    TreeJob job("checking");
    const auto check = [&](TreeReport& report) {
      check_vault(vault, access().unlock(), report);
      CheckedBackups backups;
      if (std::error_code ignored; std::filesystem::exists(vault.path() / "backups", ignored)) {
        access().config() = read_config_of(vault.path());  // Checking the tree takes long, and keys can change.
        backups = check_backups(open_backups(), repair_, report);
      }
      job.add_count({backups.snapshots, "snapshot", "snapshots"});
      job.add_count({backups.packs, "pack", "packs"});
    };
    job.run(check, json_, "checked",
            repair_ ? "restore it from a backup, or save what is left with 'gpucryptfs export --salvage'"
                    : "'gpucryptfs export --salvage' saves what is left of files, and --repair mends configs and "
                      "backups' indexes");
  }

 private:
  bool repair_ = false;
};

const Registered<FsckCommand> fsck_command(
    {.name = "fsck",
     .summary = "Check every page and name of a vault, and clean up after a crash",
     .example = "gpucryptfs fsck vault --repair"});

}  // namespace
}  // namespace gpucryptfs
