// Visits a vault's tree from some entry down, in the order of the names, and goes on past what cannot be read.
#pragma once

#include "trees/report.hpp"
#include "trees/walk_path.hpp"
#include "vault/tree/tree.hpp"

namespace gpucryptfs {

struct WalkedEntry {
  Entry entry;
  WalkPath path;  // Its text is from the root, whose own is ".".
};

struct TreeVisitor {
  // Comes before a directory's entries, and returns whether to visit those. Its errors go to the report.
  std::function<bool(const WalkedEntry& walked)> visit;
  // Optional. Gets the stored names in a directory that are neither entries nor damaged names.
  std::function<void(const WalkedEntry& directory, const std::vector<std::string>& stored_names)> visit_strays;
  // Whether to give a name to each file that has lost its own in a crash, and then visit it.
  bool replaces_lost_names = false;
};

// Reports damaged names. Returns whether every entry was reached: no name is damaged, and no directory unreadable.
bool walk_tree(Tree& tree, const Entry& top, const TreeVisitor& visitor, TreeReport& report);

// From the vault's directory.
std::string stored_path_in_vault(Tree& tree, const NodePtr& node);

}  // namespace gpucryptfs
