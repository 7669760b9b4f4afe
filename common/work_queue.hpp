// Runs jobs on several threads, for one thread that finds them faster than they are done.
#pragma once

#include <functional>
#include <memory>

namespace gpucryptfs {

// Once a job has thrown, those that have not begun are dropped, and `post` and `finish` throw the same.
class WorkQueue {
 public:
  WorkQueue();
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  // Drops the jobs that have not begun, and waits for the others.
  ~WorkQueue();

  // Waits while many jobs are waiting.
  void post(std::function<void()> job);
  // Waits for all jobs. None may follow.
  void finish();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpucryptfs
