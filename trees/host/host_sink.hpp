// The destination of an export or a restore.
#pragma once

#include "common/descriptor.hpp"
#include "trees/host/host_paths.hpp"
#include "trees/tree_sink.hpp"

namespace gpucryptfs {

class HostSink final : public TreeSink {
 public:
  // `top` is an O_PATH descriptor, and the vault's path is canonical.
  HostSink(Descriptor top, const std::filesystem::path& vault);

  DirectorySinkPtr top() override { return top_; }
  void sync() override;
  // Each DirectoryLock holds a descriptor while its files wait.
  bool is_short_of_descriptors() override { return locks_ > most_locks_; }

 private:
  class Directory;

  const VaultDirectories vault_;
  const size_t most_locks_ = descriptor_share(8);
  std::atomic<size_t> locks_ = 0;
  const Descriptor filesystem_;  // The top, if syncfs serves for it.
  const DirectorySinkPtr top_;
};

}  // namespace gpucryptfs
