#include "tools/cli/backups_command.hpp"

#include "common/log.hpp"
#include "tools/cli/output.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kAdviceOnDamage = "run 'gpucryptfs fsck --repair', then back up again";

}  // namespace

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
