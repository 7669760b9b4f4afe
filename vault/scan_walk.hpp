// Guesses which files a program that walks the tree will open next: depth first, by name or in the listing's order.
#pragma once

#include "vault/tree/tree.hpp"

namespace gpucryptfs {

// For one thread at a time. It throws nothing: a directory that cannot be listed counts as empty.
class ScanWalk {
 public:
  struct Found {
    NodePtr directory;
    ListedName listed;
  };
  // Gets a stored inode number, and returns whether that file is still wanted.
  using Claim = std::function<bool(uint64_t inode_number)>;

  explicit ScanWalk(Tree& tree) : tree_(tree) {}

  // Goes on after the last of these paths, by name if they ascend.
  void continue_from(std::span<const std::string> recent_paths);
  // At most `count` files. It may stop short before the walk has ended, so that each call does a bounded amount of
  // work.
  std::vector<Found> next(size_t count, const Claim& claim);

  [[nodiscard]] bool has_ended() const { return levels_.empty(); }
  void clear() { levels_.clear(); }

 private:
  // A directory is gone through once round from where the program is, since its order is only a guess.
  struct Level {
    NodePtr directory;
    std::vector<ListedName> names;
    size_t position = 0;
    size_t remaining = 0;
  };

  Level level_of(const NodePtr& directory);
  static void place_after(Level& level, std::string_view name);
  void descend(const NodePtr& directory, const std::string& name);
  void ascend();

  Tree& tree_;
  std::vector<Level> levels_;  // The innermost last.
  bool by_name_ = false;
};

}  // namespace gpucryptfs
