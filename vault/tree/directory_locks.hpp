// The locks under which the names in a directory change, for this process's threads and for other writers.
#pragma once

#include <sys/types.h>

#include <array>
#include <initializer_list>
#include <mutex>
#include <optional>

#include "storage/byte_locks.hpp"

namespace gpucryptfs {

// Thread-safe. Directories are known by their inode numbers, and several share each lock.
class DirectoryLocks {
 public:
  static constexpr size_t kMostAtOnce = 5;

  class Held {
    friend class DirectoryLocks;
    // The bytes come second, so that they are released first.
    std::array<std::unique_lock<std::mutex>, kMostAtOnce> mutexes_;
    std::array<ByteLocks::Held, kMostAtOnce> bytes_;
  };

  explicit DirectoryLocks(ByteLocks bytes) : bytes_(std::move(bytes)) {}

  // A thread may hold one result at a time. Throws EBUSY if another process does not let go.
  [[nodiscard]] Held lock(std::initializer_list<ino_t> directories);

 private:
  const ByteLocks bytes_;
  std::array<std::mutex, 1021> mutexes_;
};

}  // namespace gpucryptfs
