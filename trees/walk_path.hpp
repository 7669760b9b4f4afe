#pragma once

#include <memory>
#include <string>

#include "common/error.hpp"

namespace gpucryptfs {

// How far below its top a walk goes. Reports and snapshots hold whole paths, and PATH_MAX names no deeper one.
inline constexpr size_t kMaxWalkDepth = 2048;

// For a directory at that depth which has entries.
Error nested_too_deeply();

// The path of an entry that a walk has met. It shares all but its last name with its directory's, so that making and
// keeping one costs the same at any depth. Only its text does not.
class WalkPath {
 public:
  // Both make the path of a walk's top.
  WalkPath() : WalkPath(std::string()) {}
  explicit WalkPath(std::string top);
  WalkPath operator/(std::string name) const;

  // The last name, or all of the top's path.
  [[nodiscard]] const std::string& name() const;
  // The top's is 0.
  [[nodiscard]] size_t depth() const;
  [[nodiscard]] std::string text() const;
  // Empty for the top.
  [[nodiscard]] std::string below_top() const;

 private:
  struct Step;
  explicit WalkPath(std::shared_ptr<const Step> last) : last_(std::move(last)) {}

  std::shared_ptr<const Step> last_;
};

// Either part may be empty, and the first may be ".".
std::string join_path(std::string_view directory, std::string_view name);

}  // namespace gpucryptfs
