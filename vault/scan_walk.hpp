// Guesses which files a program that walks the tree will open next: depth first, by name or in the listing's order.
#pragma once

#include <unordered_map>

#include "vault/tree/tree.hpp"

namespace gpucryptfs {

// For one thread at a time. It throws nothing: a directory that cannot be listed counts as empty. However the program
// jumps about, each directory is listed once and each file is offered once, until `clear`.
class ScanWalk {
 public:
  // Gets a stored inode number, and returns whether that file is still wanted.
  using Claim = std::function<bool(uint64_t inode_number)>;

  explicit ScanWalk(Tree& tree) : tree_(tree) {}

  // Continues after the last of these paths, by name if they ascend.
  void continue_from(std::span<const std::string> recent_paths);
  // At most `count` files. It may stop short before the walk has ended, so that each call does a bounded amount of
  // work.
  std::vector<ListedFile> next(size_t count, const Claim& claim);

  [[nodiscard]] bool has_ended() const { return current_ == nullptr; }
  void clear();

 private:
  // A directory is gone through once round from where the program is, since its order is only a guess. The vectors are
  // emptied when none of its names remains.
  struct Listing {
    NodePtr directory;
    std::vector<ListedName> names;
    std::vector<size_t> by_name;  // Indices into `names`.
    std::vector<bool> is_taken;
    size_t remaining = 0;
    size_t position = 0;  // In `by_name` or in `names`, as the walk goes.
  };

  void enter(const NodePtr& directory);
  ListedName take(size_t index);
  ListedName take_next();
  void place_after(std::string_view name);
  void descend(const std::string& name);
  void ascend();

  Tree& tree_;
  std::unordered_map<uint64_t, Listing> listings_;  // By the directory's id.
  Listing* current_ = nullptr;
  bool by_name_ = false;
};

}  // namespace gpucryptfs
