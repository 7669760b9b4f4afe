#include "trees/walk_path.hpp"

#include <fmt/format.h>

namespace gpucryptfs {

struct WalkPath::Step {
  std::shared_ptr<const Step> parent;
  const Step* top = nullptr;  // Null in the top itself.
  std::string name;
  size_t depth = 0;
  size_t size_below_top = 0;
};

WalkPath::WalkPath(std::string top) : last_(std::make_shared<const Step>(Step{.name = std::move(top)})) {}

WalkPath WalkPath::operator/(std::string name) const {
  const bool is_top = depth() == 0;
  const size_t size = (is_top ? 0 : last_->size_below_top + 1) + name.size();
  return WalkPath(
      std::make_shared<const Step>(Step{last_, is_top ? last_.get() : last_->top, std::move(name), depth() + 1, size}));
}

const std::string& WalkPath::name() const { return last_->name; }

size_t WalkPath::depth() const { return last_->depth; }

std::string WalkPath::text() const { return depth() == 0 ? name() : join_path(last_->top->name, below_top()); }

std::string WalkPath::below_top() const {
  std::string path(last_->size_below_top, '/');
  for (const Step* step = last_.get(); step->depth > 0; step = step->parent.get()) {
    step->name.copy(&path[step->size_below_top - step->name.size()], step->name.size());
  }
  return path;
}

std::string join_path(std::string_view directory, std::string_view name) {
  if (name.empty()) return std::string(directory);
  if (directory.empty() || directory == ".") return std::string(name);
  return std::string(directory).append(directory.ends_with('/') ? "" : "/").append(name);
}

Error nested_too_deeply() {
  return Error(
      fmt::format("the entries in this directory are nested too deeply: the limit is {} levels; move it higher up",
                  kMaxWalkDepth),
      Failure::failed, ENAMETOOLONG);
}

}  // namespace gpucryptfs
