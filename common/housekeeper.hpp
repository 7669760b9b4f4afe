#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Runs a chore at intervals for as long as there is any to do, so that an idle vault never wakes up. Thread-safe.
//
// It has a thread of its own, because a chore such as storing buffered writes must run on time even when all the
// executor's threads are busy.
class Housekeeper {
 public:
  // `chore` returns whether it must run again, and throws nothing.
  Housekeeper(std::chrono::milliseconds interval, std::function<bool()> chore)
      : interval_(interval), chore_(std::move(chore)) {}

  // The chore will start within one interval from now. Cheap when it would anyway.
  void schedule();
  // Waits for a chore that is running. None runs afterwards.
  void stop();

 private:
  void run(const std::stop_token& stop_token);

  const std::chrono::milliseconds interval_;
  const std::function<bool()> chore_;

  std::atomic<bool> scheduled_ = false;
  Mutex mutex_;
  std::condition_variable_any wake_;
  bool stopped_ GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace gpucryptfs
