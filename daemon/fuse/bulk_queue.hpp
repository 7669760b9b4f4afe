// Lets only a few large reads run at once. The rest wait here, where they hold no thread and no small request is behind
// them, as it would be in the kernel's own queue.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe.
class BulkQueue {
 public:
  using Clock = std::chrono::steady_clock;

  // How many may run at once. Each is 1 or more.
  struct Limits {
    size_t usual;
    size_t narrowed;
  };

  // Some reads wait for the disk, so even a small machine runs several. They and their readers can fill every core,
  // and a small read then waits for one of them to end. Narrowing leaves it a core, given more than four.
  static Limits limits_for(size_t cores) { return {std::max<size_t>(8, cores), std::max<size_t>(4, cores / 2)}; }

  explicit BulkQueue(Limits limits) : limits_(limits) {}

  void narrow_for(Clock::duration time) { narrow_until_.store(Clock::now() + time, std::memory_order_relaxed); }

  // Runs `work` and whatever is queued meanwhile, or leaves it to a thread that is doing so. It must throw nothing.
  void run(std::function<void()> work) {
    Lock lock(mutex_);
    waiting_.push_back(std::move(work));
    while (!waiting_.empty() && running_ < limit()) {
      std::function<void()> next = std::move(waiting_.front());
      waiting_.pop_front();
      ++running_;
      lock.unlock();
      next();
      next = nullptr;
      lock.lock();
      --running_;
    }
  }

 private:
  [[nodiscard]] size_t limit() const {
    return Clock::now() < narrow_until_.load(std::memory_order_relaxed) ? limits_.narrowed : limits_.usual;
  }

  const Limits limits_;
  std::atomic<Clock::time_point> narrow_until_{};

  Mutex mutex_;
  size_t running_ GUARDED_BY(mutex_) = 0;
  std::deque<std::function<void()>> waiting_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
