#include <fmt/format.h>

#include "backup/repository/labels.hpp"
#include "common/text.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

std::vector<Facts> facts_of(const char* key, const std::vector<std::string>& texts) {
  std::vector<Facts> items(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) items[i].text(key, texts[i]);
  return items;
}

class SnapshotsCommand final : public VaultCommand {
 public:
  explicit SnapshotsCommand(Arguments& arguments) : VaultCommand(arguments) { arguments.json_flag(json_); }

  void run() override {
    const Backups backups = open_backups();
    TreeJob("listing").summarize(json_, kAdviceOnDamagedBackups, [&](TreeReport& report, Facts& facts) {
      std::vector<Facts> items;
      std::string text;
      for (const SnapshotHead& head : list_snapshots(backups, report)) {
        Facts& item = items.emplace_back();
        item.text("id", head.name).text("time", format_time(head.time.tv_sec, "%FT%T%z"));
        item.text("key", backup_key_name(head.key_id)).text("host", head.host);
        item.list("tags", facts_of("name", head.tags)).list("sources", facts_of("path", head.sources));
        item.number("files", head.files).number("bytes", head.bytes).flag("partial", head.is_partial);
        text += fmt::format("{}  {}  key {}  {}  {}  {} ", short_id(head.name), format_time(head.time.tv_sec, "%F %T"),
                            backup_key_name(head.key_id), escape(head.host), counted(head.files, "file", "files"),
                            counted(head.bytes, "byte", "bytes"));
        for (const std::string& source : head.sources) text += " " + quote(source);
        for (const std::string& tag : head.tags) text += " [" + escape(tag) + "]";
        text += head.is_partial ? " (partial)\n" : "\n";
      }
      facts.list("snapshots", std::move(items));
      return text.empty() ? "no snapshots\n" : text;
    });
  }
};

const Registered<SnapshotsCommand> snapshots_command({.name = "snapshots",
                                                      .summary = "List a vault's snapshots",
                                                      .example = "gpucryptfs snapshots vault"});

}  // namespace
}  // namespace gpucryptfs
