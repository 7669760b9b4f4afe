// Hands a walk's regular files to several threads, each of which unwraps the keys of its share in one batch.
#pragma once

#include "vault/vault.hpp"
#include "vault/walk/tree_walk.hpp"
#include "vault/walk/work_queue.hpp"

namespace gpucryptfs {

// For the walking thread alone.
class FileQueue {
 public:
  // The errors of `process` go to the report.
  FileQueue(Vault& vault, TreeReport& report, std::function<void(const WalkedEntry& file)> process)
      : vault_(vault), report_(report), process_(std::move(process)) {}

  void add(const WalkedEntry& file);
  // Waits for all files.
  void finish();

 private:
  void post_batch();
  void process_batch(const std::vector<WalkedEntry>& batch);

  Vault& vault_;
  TreeReport& report_;
  const std::function<void(const WalkedEntry&)> process_;
  std::vector<WalkedEntry> batch_;
  uint64_t bytes_in_batch_ = 0;
  WorkQueue queue_;  // Last, so that its threads end first.
};

}  // namespace gpucryptfs
