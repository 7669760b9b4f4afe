#include "tools/cli/backups_command.hpp"

#include "common/log.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/unlock.hpp"
#include "tools/cli/output.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kAdviceOnDamage = "run 'gpucryptfs fsck --repair', then back up again";

}  // namespace

BackupsCommand::BackupsCommand(Arguments& arguments) : unlock_(arguments), engine_option_(arguments) {
  arguments.positional("VAULT", path_, "The vault's directory");
  arguments.json_flag(json_);
}

Engine& BackupsCommand::engine() { return engine_ ? *engine_ : engine_.emplace(engine_option_.options()); }

Backups BackupsCommand::unlock() {
  return unlock([this] { return unlock_.read(); });
}

Backups BackupsCommand::unlock(const std::function<Credential()>& read_credential) {
  Engine& started = engine();
  const Config config = read_config(open_vault_directory(path_).get(), path_);
  return {started, path_, config, unlock_master_key(config, read_credential())};
}

void BackupsCommand::report_on(const std::string& doing,
                               const std::function<std::string(TreeReport&, Facts&)>& work) const {
  Progress progress(doing);
  TreeReport report(shown_in(progress));
  const auto log_findings = [&] {
    progress.erase();
    for (const Finding& finding : report.findings()) {
      (finding.kind == Finding::Kind::note ? log_note : log_warning)(describe(finding));
    }
  };
  Facts facts;
  std::string text;
  try {
    text = work(report, facts);
  } catch (const Error&) {
    log_findings();
    throw;
  }
  log_findings();
  add_troubles(facts, report.findings());
  print(json_ ? facts.as_json() : text);
  throw_if_troubled(report.findings(), kAdviceOnDamage);
}

void add_list(Arguments& arguments, const std::string& names, const std::string& placeholder,
              std::vector<std::string>& target, const std::string& help) {
  arguments.option(names, placeholder, [&target](const std::string& value) { target.push_back(value); }, help);
}

}  // namespace gpucryptfs
