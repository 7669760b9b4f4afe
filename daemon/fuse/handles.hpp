// The files and directories that the kernel has open.
#pragma once

#include <utility>

#include "common/error.hpp"
#include "common/mutex.hpp"
#include "daemon/fuse/inodes.hpp"
#include "vault/contents/file.hpp"

namespace gpucryptfs {

struct OpenedFile {
  // Only for a file of the live tree.
  [[nodiscard]] File& live_file() const { return static_cast<File&>(*file); }

  std::shared_ptr<Inode> inode;
  std::shared_ptr<PlainFile> file;
  bool writable = false;
  bool may_be_mapped = false;  // Shared, and for writing.
  bool direct = false;
};

struct OpenedDirectory {
  Mutex mutex;
  // With "." and "..". Taken afresh whenever reading starts at the beginning.
  std::vector<ListedName> names GUARDED_BY(mutex);
};

// Thread-safe. It owns the handles, because an unmount may drop the requests that would release them. Operations
// own them too, because a release can arrive between an operation's reply and its return.
template <typename Handle>
class HandleTable {
 public:
  uint64_t add(std::shared_ptr<Handle> handle) {
    const Lock lock(mutex_);
    handles_.emplace(++last_number_, std::move(handle));
    return last_number_;
  }

  [[nodiscard]] std::shared_ptr<Handle> at(uint64_t number) const {
    const SharedLock lock(mutex_);
    return find(number)->second;
  }

  std::shared_ptr<Handle> remove(uint64_t number) {
    const Lock lock(mutex_);
    return std::move(handles_.extract(find(number)).mapped());
  }

  [[nodiscard]] std::vector<std::shared_ptr<Handle>> all() const {
    std::vector<std::shared_ptr<Handle>> copies;
    const SharedLock lock(mutex_);
    copies.reserve(handles_.size());
    for (const auto& [number, handle] : handles_) copies.push_back(handle);
    return copies;
  }

  std::vector<std::shared_ptr<Handle>> remove_all() {
    std::vector<std::shared_ptr<Handle>> all;
    const Lock lock(mutex_);
    for (auto& [number, handle] : std::exchange(handles_, {})) all.push_back(std::move(handle));
    return all;
  }

 private:
  [[nodiscard]] auto find(uint64_t number) const REQUIRES_SHARED(mutex_) {
    const auto found = handles_.find(number);
    if (found == handles_.end()) throw os_error("cannot find a handle", EBADF);
    return found;
  }

  mutable SharedMutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Handle>> handles_ GUARDED_BY(mutex_);
  uint64_t last_number_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs
