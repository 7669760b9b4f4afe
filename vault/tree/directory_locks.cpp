#include "vault/tree/directory_locks.hpp"

#include <algorithm>

#include "common/error.hpp"

namespace gpucryptfs {

DirectoryLocks::Held DirectoryLocks::lock(std::initializer_list<ino_t> directories) {
  constexpr std::chrono::minutes kPatience{1};
  // Repeats are passed over, so the unused places get the first directory.
  std::array<size_t, kMostAtOnce> indexes{};
  indexes.fill(*directories.begin() % mutexes_.size());
  std::ranges::transform(directories, indexes.begin(), [this](ino_t inode) { return inode % mutexes_.size(); });
  std::ranges::sort(indexes);
  Held held;
  for (size_t i = 0; i < indexes.size(); ++i) {
    if (i > 0 && indexes[i] == indexes[i - 1]) continue;
    held.mutexes_[i] = std::unique_lock(mutexes_[indexes[i]]);
    auto byte = bytes_.lock(kFirstDirectoryByte + indexes[i], ByteLocks::Kind::exclusive, kPatience);
    if (!byte) {
      throw Error("another process has kept a directory of the vault locked for a minute; let it go on, or end it",
                  Failure::failed, EBUSY);
    }
    held.bytes_[i] = std::move(*byte);
  }
  return held;
}

}  // namespace gpucryptfs
