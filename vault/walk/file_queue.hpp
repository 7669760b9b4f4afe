// Hands a walk's regular files to several threads, each of which unwraps the keys of its share in one batch.
#pragma once

#include "common/work_queue.hpp"
#include "vault/vault.hpp"
#include "vault/walk/tree_walk.hpp"

namespace gpucryptfs {

// For the walking thread alone.
class FileQueue {
 public:
  FileQueue(Vault& vault, TreeReport& report) : vault_(vault), report_(report) {}

  // The errors of `process` go to the report.
  void add(const WalkedEntry& file, std::function<void()> process);
  // Waits for all files.
  void finish();

 private:
  using Batch = std::vector<std::pair<WalkedEntry, std::function<void()>>>;

  void post_batch();
  void process_batch(const Batch& batch);

  Vault& vault_;
  TreeReport& report_;
  Batch batch_;
  uint64_t bytes_in_batch_ = 0;
  WorkQueue queue_;  // Last, so that its threads end first.
};

}  // namespace gpucryptfs
