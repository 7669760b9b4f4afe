// Keeps a second writer out of a store that has no locks, or whose locks may hold for one of its mounts only.
//
// Each writer makes a lock file in the vault's directory that is named after its process, and then looks for the
// others'. So of two that start together, at least one sees the other.
#pragma once

#include <optional>
#include <string>

#include "common/descriptor.hpp"

namespace gpucryptfs {

class LockFile {
 public:
  // Only lock files whose names start with the same `prefix` are rivals. `is_locked` says that this process holds the
  // flock that they all take. That shows which writers of the same mount are dead.
  LockFile(const Descriptor& vault_directory, std::string prefix, bool is_locked);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  struct Rival {
    std::string name;
    // Otherwise it is another machine's or container's, and only the user can know whether it still runs.
    bool is_running = false;
  };
  // Removes the lock files of writers that are known to be dead, and returns any other.
  [[nodiscard]] std::optional<Rival> find_rival() const;

 private:
  struct Writer;

  [[nodiscard]] Writer this_writer() const;
  void remove(const std::string& name) const;

  const Descriptor directory_;
  const std::string prefix_;
  const bool is_locked_;
  std::string name_;
};

}  // namespace gpucryptfs
