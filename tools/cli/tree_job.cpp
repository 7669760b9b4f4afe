#include "tools/cli/tree_job.hpp"

#include <fmt/format.h>

#include <set>

#include "common/log.hpp"
#include "common/text.hpp"
#include "tools/cli/output.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {
namespace {

using Kind = Finding::Kind;

const char* name_of(Kind kind) {
  return kind == Kind::damaged    ? "damaged"
         : kind == Kind::failed   ? "failed"
         : kind == Kind::repaired ? "repaired"
                                  : "note";
}

std::vector<Facts> facts_of(const std::vector<Finding>& findings, Kind kind) {
  std::vector<Facts> items;
  for (const Finding& finding : findings) {
    if (finding.kind != kind) continue;
    Facts& facts = items.emplace_back();
    finding.path.empty() ? facts.none("path") : facts.text("path", finding.path);
    finding.stored_path.empty() ? facts.none("stored_path") : facts.text("stored_path", finding.stored_path);
    if (finding.bytes) {
      facts.number("offset", finding.bytes->begin).number("length", finding.bytes->end - finding.bytes->begin);
    } else {
      facts.none("offset").none("length");
    }
    facts.text("message", finding.message);
  }
  return items;
}

// An entry may have several findings.
std::string entries_with(const std::vector<Finding>& findings, Kind kind) {
  std::set<std::pair<std::string_view, std::string_view>> entries;
  for (const Finding& finding : findings) {
    if (finding.kind == kind) entries.emplace(finding.path, finding.stored_path);
  }
  return entries.empty() ? "" : counted(entries.size(), "entry", "entries");
}

}  // namespace

void TreeJob::run(const std::function<void(TreeReport&)>& work, bool as_json, std::string_view done,
                  std::string_view advice_on_damage) {
  try {
    work(report_);
  } catch (const Error&) {
    if (!report_.findings().empty()) print_report(as_json, done);
    throw;
  }
  print_report(as_json, done);
  throw_if_troubled(report_.findings(), advice_on_damage);
}

void TreeJob::print_report(bool as_json, std::string_view done) {
  progress_.erase();
  const std::vector<Finding> findings = report_.findings();
  const EntryCounts counts = report_.counts();
  if (as_json) {
    Facts facts;
    facts.number("files", counts.files)
        .number("directories", counts.directories)
        .number("symlinks", counts.symlinks)
        .number("special_files", counts.special_files)
        .number("bytes", counts.bytes);
    for (const Count& count : other_counts_) facts.number(count.many, count.number);
    add_troubles(facts, findings);
    facts.list("repaired", facts_of(findings, Kind::repaired)).list("notes", facts_of(findings, Kind::note));
    print(facts.as_json());
  } else {
    for (const Finding& finding : findings) print(fmt::format("{}: {}\n", name_of(finding.kind), describe(finding)));
    std::string others;
    for (const Count& count : other_counts_) {
      if (count.number > 0)
        others += (others.empty() ? "; also " : " and ") + counted(count.number, count.one, count.many);
    }
    print(fmt::format("{} {} of {}, {}, {} and {}{}\n", done, counted(counts.files, "file", "files"),
                      counted(counts.bytes, "byte", "bytes"), counted(counts.directories, "directory", "directories"),
                      counted(counts.symlinks, "symlink", "symlinks"),
                      counted(counts.special_files, "special file", "special files"), others));
  }
}

void TreeJob::summarize(bool as_json, std::string_view advice_on_damage,
                        const std::function<std::string(TreeReport&, Facts&)>& work) {
  const auto log_findings = [&] {
    progress_.erase();
    for (const Finding& finding : report_.findings()) {
      (finding.kind == Kind::note ? log_note : log_warning)(describe(finding));
    }
  };
  Facts facts;
  std::string text;
  try {
    text = work(report_, facts);
  } catch (const Error&) {
    log_findings();
    throw;
  }
  log_findings();
  add_troubles(facts, report_.findings());
  print(as_json ? facts.as_json() : text);
  throw_if_troubled(report_.findings(), advice_on_damage);
}

std::string describe(const Finding& finding) {
  // Named, it would look like one of the user's files.
  if (finding.path.empty() && finding.stored_path == kMarkersDirectory) return finding.message;
  std::string line = quote(finding.path.empty() ? finding.stored_path : finding.path);
  if (finding.bytes && finding.bytes->begin < finding.bytes->end) {
    line += fmt::format(", bytes {} to {}", finding.bytes->begin, finding.bytes->end - 1);
  }
  line += ": " + finding.message;
  if (!finding.path.empty() && !finding.stored_path.empty()) line += " (stored as " + quote(finding.stored_path) + ")";
  return line;
}

void add_troubles(Facts& facts, const std::vector<Finding>& findings) {
  facts.list("damaged", facts_of(findings, Kind::damaged)).list("failed", facts_of(findings, Kind::failed));
}

void throw_if_troubled(const std::vector<Finding>& findings, std::string_view advice_on_damage) {
  if (const std::string damaged = entries_with(findings, Kind::damaged); !damaged.empty()) {
    throw damage_error(fmt::format("found damage in {}; {}", damaged, advice_on_damage));
  }
  if (const std::string failed = entries_with(findings, Kind::failed); !failed.empty()) {
    throw Error(fmt::format("done in part: {} failed; the report says why", failed), Failure::partial);
  }
}

}  // namespace gpucryptfs
