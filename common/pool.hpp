// Things that are costly to make, kept for the next user.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. It makes an item when none is idle, and holds no lock meanwhile. Items must not outlive it.
template <typename T>
class Pool {
 public:
  struct GiveBack {
    void operator()(T* item) const {
      const Lock lock(pool->mutex_);
      pool->idle_.emplace_back(item);
      pool->changed_.notify_one();
    }
    Pool* pool = nullptr;
  };
  // Goes back to the pool when it is dropped.
  using Item = std::unique_ptr<T, GiveBack>;

  explicit Pool(std::function<std::unique_ptr<T>()> make) : make_(std::move(make)) {}

  // Waits while `most` items exist and none is idle.
  Item take(size_t most = SIZE_MAX) {
    Lock lock(mutex_);
    changed_.wait(lock, [&]() REQUIRES(mutex_) { return !idle_.empty() || count_ < most; });
    return idle_.empty() ? make(lock) : take_idle();
  }

  // Null where `take` would wait.
  Item try_take(size_t most) {
    Lock lock(mutex_);
    if (!idle_.empty()) return take_idle();
    return count_ < most ? make(lock) : Item();
  }

  // Makes items now, until there are `count`.
  void fill(size_t count) {
    for (Lock lock(mutex_); count_ < count; lock.unique_lock::lock()) make(lock);
  }

  // Destroys an item that is not fit for another use.
  void discard(Item item) {
    delete item.release();
    forget_one();
  }

 private:
  // The one that was used last is the most likely to be in a cache.
  Item take_idle() REQUIRES(mutex_) {
    Item item(idle_.back().release(), {this});
    idle_.pop_back();
    return item;
  }

  // Releases the lock.
  Item make(std::unique_lock<std::mutex>& lock) REQUIRES(mutex_) {
    idle_.reserve(count_ + 1);  // So that giving it back cannot fail.
    ++count_;
    lock.unlock();
    try {
      return Item(make_().release(), {this});
    } catch (...) {
      forget_one();
      throw;
    }
  }

  void forget_one() {
    const Lock lock(mutex_);
    --count_;
    changed_.notify_one();
  }

  const std::function<std::unique_ptr<T>()> make_;
  Mutex mutex_;
  std::condition_variable changed_;
  size_t count_ GUARDED_BY(mutex_) = 0;  // Idle, in use, or being made.
  std::vector<std::unique_ptr<T>> idle_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
