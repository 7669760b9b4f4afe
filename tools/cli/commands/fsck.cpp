#include "admin/check/check.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

class FsckCommand final : public VaultCommand {
 public:
  explicit FsckCommand(Arguments& arguments) : VaultCommand(arguments) {
    arguments.flag("--repair", repair_,
                   "Clean up after a crash: accept interrupted files at the length that they now have, remove leftover "
                   "markers, and rebuild a damaged copy of the config or a backup's index");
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
            repair_ ? "--repair cannot fix this, so restore the data from a backup, or save its intact parts with "
                      "'gpucryptfs export --salvage'"
                    : "--repair can rebuild a copy of the config or a backup's index, and 'gpucryptfs export "
                      "--salvage' saves the intact parts of damaged files");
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
