// How the commands that work through a whole tree show their progress and their report.
#pragma once

#include "tools/cli/facts.hpp"
#include "tools/cli/progress.hpp"
#include "trees/report.hpp"

namespace gpucryptfs {

class TreeJob {
 public:
  // `doing` labels the progress line, as "checking".
  explicit TreeJob(const std::string& doing);

  // Prints the findings and the counts, where `done` is as "checked". Then throws as `throw_if_troubled`. If `work`
  // throws, what it has found until then is still printed.
  void run(const std::function<void(TreeReport&)>& work, bool as_json, std::string_view done,
           std::string_view advice_on_damage);

  struct Count {
    uint64_t number;
    const char* one;
    const char* many;  // Also its key in JSON.
  };
  // Of something other than entries. The text leaves out a zero.
  void add_count(const Count& count) { other_counts_.push_back(count); }

 private:
  void print_report(bool as_json, std::string_view done);

  Progress progress_;
  TreeReport report_;
  std::vector<Count> other_counts_;
};

// For a report whose work is to show in `progress`.
TreeReport::Listener shown_in(Progress& progress);

// One line, with no line end.
std::string describe(const Finding& finding);
// Adds the lists `damaged` and `failed`.
void add_troubles(Facts& facts, const std::vector<Finding>& findings);
// Throws damage if there is any, and otherwise "done in part" if anything failed.
void throw_if_troubled(const std::vector<Finding>& findings, std::string_view advice_on_damage);

}  // namespace gpucryptfs
