// Mutexes that say what they guard. Clang checks that wherever it compiles or lints the code.
#pragma once

#include <mutex>
#include <shared_mutex>

#ifdef __clang__
#define LOCK_RULE(rule) __attribute__((rule))
#else
#define LOCK_RULE(rule)
#endif
#define GUARDED_BY(mutex) LOCK_RULE(guarded_by(mutex))
// For a function or a lambda whose caller holds the mutex.
#define REQUIRES(...) LOCK_RULE(requires_capability(__VA_ARGS__))
#define REQUIRES_SHARED(...) LOCK_RULE(requires_shared_capability(__VA_ARGS__))
// For one that is safe in a way that clang cannot follow. Say why.
#define LOCKS_UNCHECKED LOCK_RULE(no_thread_safety_analysis)

namespace gpucryptfs {

template <typename Base>
class LOCK_RULE(capability("mutex")) Checked : public Base {
 public:
  // Tells clang of a lock that it cannot see.
  void is_held() const LOCK_RULE(assert_capability(this)) {}
};

template <typename Base>
class LOCK_RULE(scoped_lockable) Lock : public std::unique_lock<Base> {
 public:
  explicit Lock(Checked<Base>& mutex) LOCK_RULE(acquire_capability(mutex)) : std::unique_lock<Base>(mutex) {}
  // Clang takes it to succeed, so test it at once.
  Lock(Checked<Base>& mutex, std::try_to_lock_t tag) LOCK_RULE(acquire_capability(mutex))
      : std::unique_lock<Base>(mutex, tag) {}
  ~Lock() LOCK_RULE(release_capability()) {}  // Clang ignores the rule on a defaulted one.

  void lock() LOCK_RULE(acquire_capability()) { std::unique_lock<Base>::lock(); }
  void unlock() LOCK_RULE(release_capability()) { std::unique_lock<Base>::unlock(); }
};

template <typename Base>
class LOCK_RULE(scoped_lockable) SharedLock : public std::shared_lock<Base> {
 public:
  explicit SharedLock(Checked<Base>& mutex) LOCK_RULE(acquire_shared_capability(mutex))
      : std::shared_lock<Base>(mutex) {}
  ~SharedLock() LOCK_RULE(release_capability()) {}
};

// glibc's shared mutex lets overlapping readers keep a writer out for ever. Here a writer that waits holds up the
// readers that come after it, so no thread may take the shared lock twice.
class Turnstile : public std::shared_mutex {
 public:
  void lock() {
    const std::lock_guard turn(turn_);
    std::shared_mutex::lock();
  }
  void lock_shared() {
    const std::lock_guard turn(turn_);
    std::shared_mutex::lock_shared();
  }

 private:
  std::mutex turn_;
};

using Mutex = Checked<std::mutex>;
using SharedMutex = Checked<std::shared_mutex>;
using FairSharedMutex = Checked<Turnstile>;

}  // namespace gpucryptfs
