// Visits a tree from some entry down, in the order of the names, and continues past what cannot be read.
#pragma once

#include "trees/plain_tree.hpp"

namespace gpucryptfs {

// The errors of both go to the report.
struct TreeVisitor {
  // Comes before a directory's entries, and returns whether to visit those.
  std::function<bool(const WalkedEntry& walked)> visit;
  // Optional. Is asked before an entry is even looked up, and returns whether to visit it.
  std::function<bool(const WalkedEntry& directory, const WalkPath& path)> wants{};
};

// Returns whether nothing failed.
bool walk_tree(PlainTree& tree, const PlainEntry& top, const TreeVisitor& visitor, TreeReport& report);

// Runs `step`, and reports its error as the entry's. Returns whether there was none.
template <typename Step>
bool try_for_entry(PlainTree& tree, const WalkedEntry& walked, TreeReport& report, const Step& step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    report.add_error(error, walked.path.text(), walked.entry.node ? tree.stored_path_of(walked.entry.node) : "");
    return false;
  }
}

}  // namespace gpucryptfs
