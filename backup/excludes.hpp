#pragma once

#include <string>
#include <vector>

namespace gpucryptfs {

// Shell patterns for each name of a path, where `**` stands for any number of names. A pattern that starts with a
// slash must match a whole path, and any other its end.
class Excludes {
 public:
  explicit Excludes(const std::vector<std::string>& patterns);

  [[nodiscard]] bool match(const std::string& absolute_path) const;

 private:
  std::vector<std::vector<std::string>> patterns_;
};

// Leaves out empty names and ".".
std::vector<std::string> names_in_path(std::string_view path);

}  // namespace gpucryptfs
