// One range of inode numbers for a vault that spans several filesystems or subvolumes, each of which numbers its own.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. The root's filesystem keeps its numbers. Each other one is told by the top 16 bits.
class InodeNumbers {
 public:
  explicit InodeNumbers(dev_t root_device) : root_device_(root_device) {}

  // Set in the numbers of those others. It is not the top bit, which some programs take for a sign.
  static constexpr uint64_t kOtherDevice = uint64_t{1} << 62U;

  uint64_t number_for(dev_t device, uint64_t stored_number) {
    if (device == root_device_) return stored_number;
    const Lock lock(mutex_);
    const uint64_t index = indexes_.try_emplace(device, indexes_.size()).first->second;
    return kOtherDevice | (stored_number ^ (index << 48U));
  }

 private:
  const dev_t root_device_;
  Mutex mutex_;
  std::map<dev_t, uint64_t> indexes_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
