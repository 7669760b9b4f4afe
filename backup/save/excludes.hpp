// What a backup leaves out. docs/backup.md has the rules for patterns.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "backup/save/wildcards.hpp"

namespace gpucryptfs {

struct ExcludePattern {
  std::string text;
  std::filesystem::path directory = ".";  // What "./" stands for.
};

// Follows one walk, so that an entry's depth adds nothing to the cost of the usual patterns.
class Excludes {
 public:
  // The sources are absolute paths, as they were spelled.
  Excludes(const std::vector<ExcludePattern>& patterns, const std::vector<std::string>& sources);

  // A pattern may name the source as it was spelled, or by its real path.
  void start_at(const std::filesystem::path& source);
  // Goes to the entry of this name, in the directory that was last visited at `depth` - 1. The source has depth 0.
  void go_to(size_t depth, const std::string& name);
  // Whether the present entry is left out. Asks only if it must, since a call on a dead mount may never return.
  [[nodiscard]] bool match(const std::function<bool()>& is_directory) const;

 private:
  using Names = std::vector<Letters>;
  struct Rule {
    Names names;
    bool is_negated = false;
    bool is_for_directories = false;
  };

  void add(const ExcludePattern& pattern, const std::vector<std::string>& sources);
  [[nodiscard]] bool matches(const Names& pattern, const Names& top) const;

  std::vector<Rule> rules_;
  std::vector<Names> tops_;
  Names below_;
};

}  // namespace gpucryptfs
