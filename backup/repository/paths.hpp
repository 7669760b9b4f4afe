// The paths that users give for sources, and for entries of a snapshot.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gpucryptfs {

// Leaves out empty names and ".".
std::vector<std::string> names_in_path(std::string_view path);

// Absolute, with no "." or "..". Its symlinks stay, and so do those by which the shell reached the working directory.
std::filesystem::path spelled_path(const std::filesystem::path& typed);

// In the form that entries have. The top is empty.
inline std::string path_in_snapshot(std::string_view given) {
  std::filesystem::path joined;
  for (const std::string& name : names_in_path(given)) joined /= name;
  return joined;
}

inline bool is_at_or_below(std::string_view path, std::string_view top) {
  return top.empty() || (path.starts_with(top) && (path.size() == top.size() || path[top.size()] == '/'));
}

}  // namespace gpucryptfs
