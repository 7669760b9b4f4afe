// The destination of an import.
#pragma once

#include "storage/byte_locks.hpp"
#include "trees/tree_sink.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// Also returns whether it is new. Another writer may be making it at the same time.
std::pair<Entry, bool> find_or_make_directory(Tree& tree, const NodePtr& parent, std::string_view name, mode_t mode);

class LiveSink final : public TreeSink {
 public:
  LiveSink(Vault& vault, const NodePtr& top);

  DirectorySinkPtr top() override { return top_; }
  void sync() override;

 private:
  Vault& vault_;
  // Each import holds a lock, so that the others leave its partial files alone.
  const ByteLocks runs_;
  const std::optional<ByteLocks::Held> own_run_;
  const DirectorySinkPtr top_;
};

}  // namespace gpucryptfs
