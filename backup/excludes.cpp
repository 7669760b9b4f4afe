#include "backup/excludes.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <span>

namespace gpucryptfs {
namespace {

bool matches(std::span<const std::string> pattern, std::span<const std::string> names) {
  if (pattern.empty()) return names.empty();
  if (pattern.front() == "**") {
    return matches(pattern.subspan(1), names) || (!names.empty() && matches(pattern, names.subspan(1)));
  }
  return !names.empty() && fnmatch(pattern.front().c_str(), names.front().c_str(), 0) == 0 &&
         matches(pattern.subspan(1), names.subspan(1));
}

}  // namespace

std::vector<std::string> names_in_path(std::string_view path) {
  std::vector<std::string> names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (!name.empty() && name != ".") names.emplace_back(name);
    path.remove_prefix(std::min(path.size(), name.size() + 1));
  }
  return names;
}

Excludes::Excludes(const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    // An empty variable in a script must not exclude everything.
    if (names_in_path(pattern).empty()) continue;
    patterns_.push_back(names_in_path(pattern.starts_with('/') ? pattern : "**/" + pattern));
  }
}

bool Excludes::match(const std::string& absolute_path) const {
  if (patterns_.empty()) return false;
  const std::vector<std::string> names = names_in_path(absolute_path);
  return std::ranges::any_of(patterns_, [&](const auto& pattern) { return matches(pattern, names); });
}

}  // namespace gpucryptfs
