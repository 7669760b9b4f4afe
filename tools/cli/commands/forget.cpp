#include <fmt/format.h>

#include "backup/prune/prune.hpp"
#include "backup/prune/retention.hpp"
#include "backup/repository/labels.hpp"
#include "common/machine.hpp"
#include "tools/cli/time_text.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kAdviceOnUnfreedSpace =
    "'gpucryptfs fsck' says more, and if a snapshot cannot be read, remove it with 'gpucryptfs forget VAULT SNAPSHOT' "
    "to free the space";

class ForgetCommand final : public VaultCommand {
 public:
  explicit ForgetCommand(Arguments& arguments) : VaultCommand(arguments) {
    arguments.list("SNAPSHOT", "", named_, "The snapshots to remove, unless you give --keep rules");
    arguments.number("--keep-last", "N", rules_.last,
                     "Keep the N newest snapshots. This rule and the others apply separately to each series: the "
                     "snapshots with the same host, sources and backup key");
    arguments.number("--keep-daily", "N", rules_.daily,
                     "Keep the newest snapshot of each of the last N days that have one");
    arguments.number("--keep-weekly", "N", rules_.weekly, "The same for weeks");
    arguments.number("--keep-monthly", "N", rules_.monthly, "The same for months");
    arguments.flag("--prune", prune_, "Free unused space even if no snapshot or rule is given");
    arguments.option(
        "--delay", "TIME", [this](const std::string& text) { freeing_.delay_seconds = parse_delay(text); },
        "Wait this long, such as 12h, before deleting unused data, since a backup that is running on another machine "
        "may need it (default: 1d if other machines seem to use the vault, else 0)");
    arguments.flag("-n,--dry-run", dry_run_, "Report what would be removed, and change nothing");
    arguments.json_flag(json_);
  }

  void run() override {
    const bool has_rules = (rules_.last | rules_.daily | rules_.weekly | rules_.monthly) != 0;
    if (has_rules && !named_.empty()) throw usage_error("give either snapshots or --keep rules, not both");
    if (!has_rules && named_.empty() && !prune_) {
      throw usage_error("nothing to forget; name snapshots, or give a --keep rule above 0");
    }
    if (!dry_run_) access().prepare_to_write(engine());
    const Backups backups = open_backups();
    TreeJob("freeing space").summarize(json_, kAdviceOnUnfreedSpace, [&](TreeReport& report, Facts& facts) {
      std::vector<SnapshotPlace> to_remove;
      std::string text;
      if (has_rules) {
        std::vector<SnapshotHead> heads = list_snapshots(backups, report);
        find_sources_without_data(backups, heads);
        to_remove = expired_snapshots(heads, rules_, replacement_test(backups, report), report);
        if (const size_t count = count_series(heads); count > 1) {
          text = fmt::format(
              "the rules apply separately to each of {} series, whose host, sources or backup key differ\n", count);
        }
      }
      for (const std::string& wanted : named_) to_remove.push_back(find_snapshot(backups, wanted));
      freeing_.keys_of_other_hosts = keys_of_other_hosts(backups, host_name());
      if (!dry_run_) remove_snapshots(backups, to_remove);
      const FreedSpace space = dry_run_ ? FreedSpace() : free_space(backups, freeing_, report);
      const uint64_t freed = space.bytes_deleted - std::min(space.bytes_deleted, space.bytes_copied);

      std::vector<Facts> items;
      for (const SnapshotPlace& snapshot : to_remove) {
        items.emplace_back().text("id", snapshot.name);
        text += fmt::format("{} {}\n", dry_run_ ? "would remove" : "removed", short_id(snapshot.name));
      }
      facts.list("removed", std::move(items)).number("bytes_freed", freed).number("bytes_waiting", space.bytes_waiting);
      text += dry_run_ ? "A dry run: nothing was changed.\n" : fmt::format("freed {} bytes\n", freed);
      if (space.bytes_waiting == 0) return text;
      return text + fmt::format(
                        "{} more bytes are kept until {}, in case another machine's backup needs them; run 'forget "
                        "--prune' after that, or add '--delay 0' now if no other machine is backing up\n",
                        space.bytes_waiting, format_time(space.last_deadline, "%F %T"));
    });
  }

 private:
  std::vector<std::string> named_;
  KeepRules rules_;
  FreeingRequest freeing_;
  bool prune_ = false;
  bool dry_run_ = false;
};

const Registered<ForgetCommand> forget_command({.name = "forget",
                                                .summary = "Remove snapshots and free their space",
                                                .example = "gpucryptfs forget vault --keep-daily 7 --keep-monthly 12"});

}  // namespace
}  // namespace gpucryptfs
