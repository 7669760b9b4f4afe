#include <climits>
#include <utility>

#include "backup/repository/write_only_key.hpp"
#include "backup/save/save.hpp"
#include "common/log.hpp"
#include "common/machine.hpp"
#include "common/text.hpp"
#include "tools/cli/pattern_file.hpp"
#include "tools/cli/symlink_options.hpp"
#include "tools/cli/time_text.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

std::filesystem::path default_cache_directory() {
  const auto variable = [](const char* name) {
    const char* value = getenv(name);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (variable("XDG_CACHE_HOME").is_absolute()) return variable("XDG_CACHE_HOME") / "gpucryptfs";
  return variable("HOME").is_absolute() ? variable("HOME") / ".cache/gpucryptfs" : "";
}

class BackupCommand final : public VaultCommand {
 public:
  explicit BackupCommand(Arguments& arguments) : VaultCommand(arguments), symlinks_(arguments) {
    arguments.list("SOURCE", "", request_.sources, "The files and directories to save");
    arguments.text("--write-key", "FILE", key_file_,
                   "Back up with the write-only key in this file, which needs no password");
    arguments.option(
        "-e,--exclude", "PATTERN", [this](const std::string& text) { request_.excludes.push_back({text}); },
        "Leave out what matches; may be repeated");
    arguments.list("--exclude-file", "FILE", exclude_files_,
                   "Read patterns to leave out from this file, one on each line");
    arguments.list("--tag", "TAG", request_.tags, "Label the snapshot; may be repeated");
    arguments.flag("--stdin", stdin_, "Save standard input as a file");
    arguments.flag("--stdin-from-command", runs_command_,
                   "Run the command after '--', and save its output as a file if it succeeds");
    arguments.text("--stdin-filename", "NAME", request_.stdin_name,
                   "The name under which to save that input (default: stdin)");
    arguments.flag("--allow-empty", request_.allows_empty,
                   "Accept empty input, and a source that had data in an earlier backup but is empty now");
    arguments.text("--host", "NAME", host_, "The machine's name in the snapshot (default: its host name)");
    arguments.option(
        "--time", "TIME", [this](const std::string& text) { time_ = parse_time(text); },
        "The snapshot's time in ISO 8601, as 2026-01-31T23:59 (default: now)");
    arguments.flag("--no-cache", no_cache_, "Read every file again, even if it seems unchanged, and write no cache");
    arguments.flag("-n,--dry-run", request_.dry_run, "Report what would be saved, and write nothing");
    arguments.json_flag(json_);
  }

  void run() override {
    complete_request();
    if (key_file_ && unlock_.given())
      log_note("--write-key needs no password, so the password or recovery key that you gave is not used");
    if (!key_file_ && !request_.dry_run) access().prepare_to_write(engine());
    const BackupKey key = key_file_ ? open_write_only_key(vault_path_, load_write_only_key(*key_file_))
                                    : open_backups().key(kPasswordBackupKey);
    forget_master_key();
    clock_gettime(CLOCK_REALTIME, &request_.time);
    request_.time = time_.value_or(request_.time);
    TreeJob("backing up").summarize(json_, kAdviceOnDamagedBackups, [&](TreeReport& report, Facts& facts) {
      const BackupSummary summary = save_backup(engine(), vault_path_, key, request_, report);
      const EntryCounts counts = report.counts();
      request_.dry_run ? facts.none("snapshot") : facts.text("snapshot", summary.snapshot);
      facts.number("files", counts.files).number("unchanged_files", summary.unchanged_files);
      facts.number("directories", counts.directories).number("symlinks", counts.symlinks);
      facts.number("special_files", counts.special_files).number("bytes", counts.bytes);
      facts.number("bytes_read", summary.bytes_read).number("bytes_added", summary.bytes_added);
      return (request_.dry_run ? "A dry run: nothing was written.\n" : "") + facts.as_text();
    });
  }

 private:
  // With no terminal, a script may send the password ahead of the data. On a terminal that line would be saved.
  Credential read_credential() override {
    if (!stdin_ || unlock_.given()) return unlock_.read();
    Credential credential = unlock_.read(InputUse::data);
    request_.check_input = [password = credential.bytes](ByteView start) {
      if (!equal_in_constant_time(start.first(std::min(text_of(start).find_first_of("\r\n"), start.size())), password))
        return;
      throw usage_error("the input starts with the password; send only the data, or give the password with --passfile");
    };
    return credential;
  }

  void complete_request() {
    if (runs_command_ && (stdin_ || request_.sources.empty())) {
      throw usage_error("--stdin-from-command takes a command after '--', and neither --stdin nor a SOURCE");
    }
    if (runs_command_) request_.stdin_command = std::exchange(request_.sources, {});
    const bool has_input = stdin_ || runs_command_;
    if (request_.stdin_name && !has_input) throw usage_error("--stdin-filename needs --stdin or --stdin-from-command");
    if (request_.sources.empty() && !has_input) throw usage_error("nothing to save; give a SOURCE or --stdin");
    if (has_input) {
      const std::string& name = *(request_.stdin_name = request_.stdin_name.value_or("stdin"));
      if (name.empty() || name == "." || name == ".." || name.size() > NAME_MAX || name.find('/') != name.npos) {
        throw usage_error("--stdin-filename: " + quote(name) + " is not a valid file name; give one with no slash");
      }
    }
    for (const std::string& path : exclude_files_) {
      std::ranges::move(read_pattern_file(path), std::back_inserter(request_.excludes));
    }
    request_.symlinks = symlinks_.rule();
    request_.host = host_.value_or(host_name());
    if (!no_cache_) request_.cache_directory = default_cache_directory();
  }

  SymlinkOptions symlinks_;
  BackupRequest request_;
  std::optional<std::string> key_file_;
  std::vector<std::string> exclude_files_;
  std::optional<std::string> host_;
  std::optional<timespec> time_;
  bool stdin_ = false;
  bool runs_command_ = false;
  bool no_cache_ = false;
};

const Registered<BackupCommand> backup_command({.name = "backup",
                                                .summary = "Save files and directories as a snapshot in a vault",
                                                .example = "gpucryptfs backup vault ~/work --exclude '*.o'"});

}  // namespace
}  // namespace gpucryptfs
