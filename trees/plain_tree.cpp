#include "trees/plain_tree.hpp"

namespace gpucryptfs {

std::vector<PlainXattr> PlainTree::all_xattrs(const WalkedEntry& walked, TreeReport& /*report*/) {
  std::vector<PlainXattr> xattrs;
  for (std::string& name : list_xattrs(walked.entry.node)) {
    if (auto value = get_xattr(walked.entry.node, name)) xattrs.push_back({std::move(name), std::move(*value)});
  }
  return xattrs;
}

}  // namespace gpucryptfs
