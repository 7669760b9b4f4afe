// A step that is put off until it is needed.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. Its mutex comes before all other locks, but `set` never waits for a step.
class DeferredStep {
 public:
  // Replaces any that has not run.
  void set(std::function<void()> step) {
    step_ = std::make_shared<const std::function<void()>>(std::move(step));
    ++steps_set_;
  }

  // Returns once the step has run. One that throws stays for the next call.
  void run() {
    if (steps_run_ == steps_set_) return;
    const Lock lock(mutex_);
    const uint64_t count = steps_set_;
    if (steps_run_ == count) return;
    (*step_.load())();
    steps_run_ = count;
  }

 private:
  Mutex mutex_;
  std::atomic<std::shared_ptr<const std::function<void()>>> step_;
  std::atomic<uint64_t> steps_set_ = 0;
  std::atomic<uint64_t> steps_run_ = 0;
};

}  // namespace gpucryptfs
