// The destination of an import.
#pragma once

#include "trees/tree_sink.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

class LiveSink final : public TreeSink {
 public:
  LiveSink(Vault& vault, const NodePtr& top);

  DirectorySinkPtr top() override { return top_; }
  void sync() override;

 private:
  Vault& vault_;
  const DirectorySinkPtr top_;
};

}  // namespace gpucryptfs
