// Follows a path through a vault's live tree or a snapshot.
#pragma once

#include <sys/stat.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

// What happens to a symlink at the end of a path.
enum class LastLink : uint8_t { follow, keep };

// Puts the path's names on a stack, the first on top. A trailing slash asks for a directory, as "/." does.
inline void push_names(std::vector<std::string>& stack, std::string_view path) {
  if (path.ends_with('/')) stack.emplace_back(".");
  while (!path.empty()) {
    const size_t start = path.rfind('/') + 1;
    if (start < path.size()) stack.emplace_back(path.substr(start));
    path = path.substr(0, start == 0 ? 0 : start - 1);
  }
}

// Starts at `entry`, which is the root, and which ".." never leaves. Symlinks are followed within the tree, and an
// absolute one is ENOENT.
template <typename AnyTree, typename AnyEntry>
AnyEntry resolve_path(AnyTree& tree, AnyEntry entry, std::string_view path, LastLink last_link) {
  constexpr unsigned kMaxSymlinksFollowed = 40;
  const auto failure = [&](int error_number) { return os_error("cannot find " + quote(path), error_number); };
  std::vector<std::string> names;
  push_names(names, path);
  for (unsigned followed = 0; !names.empty();) {
    if (!S_ISDIR(entry.attributes.st_mode)) throw failure(ENOTDIR);
    auto next = tree.lookup(entry.node, names.back());
    if (!next) throw failure(ENOENT);
    names.pop_back();
    if (!S_ISLNK(next->attributes.st_mode) || (names.empty() && last_link == LastLink::keep)) {
      entry = std::move(*next);
      continue;
    }
    if (++followed > kMaxSymlinksFollowed) throw failure(ELOOP);
    const std::string target = tree.read_symlink(next->node);
    if (target.starts_with('/')) {
      throw Error(quote(path) + " leads out of the vault, to " + quote(target), Failure::failed, ENOENT);
    }
    push_names(names, target);
  }
  return entry;
}

}  // namespace gpucryptfs
