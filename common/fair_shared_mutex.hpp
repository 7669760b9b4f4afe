#pragma once

#include <mutex>
#include <shared_mutex>

namespace gpucryptfs {

// glibc's shared mutex lets overlapping readers keep a writer out for ever. Here a writer that waits holds up the
// readers that come after it, so no thread may take the shared lock twice.
class FairSharedMutex {
 public:
  void lock() {
    const std::lock_guard turn(turnstile_);
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

  void lock_shared() {
    const std::lock_guard turn(turnstile_);
    mutex_.lock_shared();
  }
  void unlock_shared() { mutex_.unlock_shared(); }

 private:
  std::mutex turnstile_;
  std::shared_mutex mutex_;
};

}  // namespace gpucryptfs
