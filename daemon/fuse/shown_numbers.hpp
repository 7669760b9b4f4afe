// The inode numbers that programs see.
#pragma once

#include <unordered_map>

#include "trees/plain_tree.hpp"

namespace gpucryptfs {

// To programs, entries with equal numbers are one file. An inode shows the store's number, which lasts across mounts,
// unless another has taken it. Not thread-safe.
class ShownNumbers {
 public:
  explicit ShownNumbers(bool store_has_unique_numbers) : store_has_unique_numbers_(store_has_unique_numbers) {}

  // Pair each call with `release`.
  ino_t take(const PlainEntry& entry);
  void release(ino_t number, const PlainNodePtr& node);

 private:
  struct Holder {
    PlainNodePtr node;
    bool is_linked = false;
  };

  // Another filesystem within the vault may be of any kind.
  [[nodiscard]] bool is_surely_unique(ino_t number) const;

  const bool store_has_unique_numbers_;
  bool has_seen_repeats_ = false;
  std::unordered_map<ino_t, Holder> holders_;
};

}  // namespace gpucryptfs
