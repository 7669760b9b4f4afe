// The inodes that the kernel knows. It forgets them under memory pressure, or when it is asked to.
#pragma once

#include <unordered_map>

#include "common/mutex.hpp"
#include "daemon/fuse/cache_policy.hpp"
#include "daemon/fuse/shown_numbers.hpp"

namespace gpucryptfs {

struct Inode {
  Inode(PlainNodePtr its_node, ino_t its_number, bool read_only)
      : node(std::move(its_node)), shown_number(its_number), cache(read_only) {}

  // Call with all attributes that go to the kernel.
  Attributes report(Attributes attributes);
  void note_mode(mode_t mode) { set_id = (mode & (S_ISUID | S_ISGID)) != 0; }

  const PlainNodePtr node;
  const ino_t shown_number;
  CachePolicy cache;
  // Held across an open or a change of attributes, so that what an open learns and sends to the kernel is current.
  Mutex opening;
  // Whether the mode had a set-user-ID or set-group-ID bit at the last open or chmod.
  std::atomic<bool> set_id = false;
};

// Thread-safe. The kernel's number for an inode is its node's id.
class InodeTable {
 public:
  InodeTable(const PlainEntry& root, bool read_only, bool has_unique_numbers);

  // Counts one look-up. Call it before replying, since the kernel may use the number at once.
  std::shared_ptr<Inode> remember(const PlainEntry& entry);
  void forget(uint64_t number, uint64_t lookups);

  // ESTALE if it is unknown.
  [[nodiscard]] std::shared_ptr<Inode> at(uint64_t number) const;
  [[nodiscard]] size_t size() const;

  // Whether there are more than `limit`, and enough have come since the last choice to make another worthwhile.
  [[nodiscard]] bool has_surplus(size_t limit) const;
  // Fills the front of `numbers` with some for the kernel to forget, going round the table, and returns how many.
  size_t choose_surplus(size_t limit, std::span<uint64_t> numbers);

 private:
  struct Known {
    std::shared_ptr<Inode> inode;
    uint64_t lookups = 0;
  };

  const bool read_only_;
  ShownNumbers shown_numbers_;
  mutable SharedMutex mutex_;
  std::unordered_map<uint64_t, Known> known_ GUARDED_BY(mutex_);
  size_t new_since_choice_ GUARDED_BY(mutex_) = 0;
  size_t next_bucket_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs
