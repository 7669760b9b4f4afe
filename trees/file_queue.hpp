// Hands a walk's regular files to several threads, in batches that suit the tree.
#pragma once

#include "common/work_queue.hpp"
#include "trees/tree_walk.hpp"

namespace gpucryptfs {

// Only the thread that walks the tree may use it.
class FileQueue {
 public:
  using Process = std::function<void(const WalkedEntry& file)>;

  FileQueue(PlainTree& tree, TreeReport& report) : tree_(tree), report_(report) {}

  // The errors of `process` go to the report.
  void add(const WalkedEntry& file, Process process);
  // Waits for all files.
  void finish();

 private:
  void post_batch();

  PlainTree& tree_;
  TreeReport& report_;
  std::vector<std::pair<WalkedEntry, Process>> batch_;
  uint64_t bytes_in_batch_ = 0;
  WorkQueue queue_;  // Last, so that its threads end first.
};

}  // namespace gpucryptfs
