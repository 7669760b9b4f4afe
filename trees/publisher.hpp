// Gives finished files their names only once they are on the disk, so that after a power cut none passes as whole that
// is not. One sync serves many files.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <vector>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe.
class Publisher {
 public:
  // Renames the file, or removes it if `sync_error` is set.
  using Publish = std::function<void(const std::exception_ptr& sync_error)>;

  explicit Publisher(std::function<void()> sync) : sync_(std::move(sync)) {}

  // May publish all that wait, on this thread.
  void add(uint64_t size, Publish publish);
  void publish_all();

 private:
  const std::function<void()> sync_;

  Mutex mutex_;
  std::vector<Publish> waiting_ GUARDED_BY(mutex_);
  uint64_t waiting_bytes_ GUARDED_BY(mutex_) = 0;
};

// Runs every step, whichever throw, and then throws what the first did.
void run_each(const std::vector<std::function<void()>>& steps);

}  // namespace gpucryptfs
