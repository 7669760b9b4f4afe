#include "trees/tree_walk.hpp"

namespace gpucryptfs {

bool walk_tree(PlainTree& tree, const PlainEntry& top, const TreeVisitor& visitor, TreeReport& report) {
  struct OpenDirectory {
    WalkedEntry directory;
    std::vector<ListedName> names_left;  // The next at the back.
  };
  std::vector<OpenDirectory> open_directories;
  const auto visit = [&](const WalkedEntry& walked) {
    if (!visitor.visit(walked) || !S_ISDIR(walked.entry.attributes.st_mode)) return;
    std::vector<ListedName> names = tree.list_for_walk(walked, report);
    if (open_directories.size() == tree.depth_limit() && !names.empty()) throw nested_too_deeply();
    std::ranges::sort(names, std::greater{}, &ListedName::name);
    // A directory that changes while it is listed may give a name twice.
    names.erase(std::ranges::unique(names, {}, &ListedName::name).begin(), names.end());
    open_directories.push_back({walked, std::move(names)});
  };

  const std::string top_path = tree.path_of(top.node);
  WalkedEntry walked{top, WalkPath(top_path.empty() ? "." : top_path)};
  bool is_complete = try_for_entry(tree, walked, report, [&] { visit(walked); });
  while (!open_directories.empty()) {
    OpenDirectory& last = open_directories.back();
    if (last.names_left.empty()) {
      open_directories.pop_back();
      continue;
    }
    walked = {{}, last.directory.path / std::move(last.names_left.back().name)};
    last.names_left.pop_back();
    is_complete &= try_for_entry(tree, walked, report, [&] {
      if (visitor.wants && !visitor.wants(last.directory, walked.path)) return;
      walked.entry = tree.lookup(last.directory.entry.node, walked.path.name()).value_or(PlainEntry());
      if (walked.entry.node) visit(walked);
    });
  }
  return is_complete;
}

}  // namespace gpucryptfs
