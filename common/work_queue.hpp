// Runs jobs side by side on the executor's threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>

#include "common/mutex.hpp"

namespace gpucryptfs {

class Executor;

// It lives while a queue holds it, so a program that has closed its last vault has none of its threads left. A forked
// child gets a new one, and must neither use nor destroy its parent's queues.
std::shared_ptr<Executor> executor_of_process();

// Thread-safe. A job waits in the queue only behind running jobs of the same queue. If the executor has no thread to
// spare, `post` runs the job itself. So jobs may wait for the jobs of another queue, however few threads there are.
//
// Once a job has thrown, those that have not begun are dropped, and `post` and `finish` throw the same.
class WorkQueue {
 public:
  using Job = std::function<void()>;

  // For jobs that work on files, from a thread that finds them faster than they are done.
  WorkQueue();
  WorkQueue(size_t most_threads, size_t most_waiting, std::shared_ptr<Executor> executor = executor_of_process())
      : most_threads_(most_threads), most_waiting_(most_waiting), executor_(std::move(executor)) {}
  // Drops the jobs that have not begun, and waits for the others.
  ~WorkQueue();

  // Waits while the queue is full, so no job may post to its own queue. The caller holds no lock that the job takes.
  void post(Job job);
  // Takes the job only if another thread can begin it at once. Never waits.
  bool try_post(Job job);
  // Waits until all jobs have ended and have been destroyed.
  void finish();

 private:
  bool start(Job& job, std::unique_lock<std::mutex>& lock) REQUIRES(mutex_);
  void perform(Job job);
  void work(Job job);
  void release_thread() REQUIRES(mutex_);

  const size_t most_threads_;
  const size_t most_waiting_;
  const std::shared_ptr<Executor> executor_;

  Mutex mutex_;
  std::condition_variable progress_;
  size_t threads_ GUARDED_BY(mutex_) = 0;
  std::list<Job> waiting_ GUARDED_BY(mutex_);
  std::exception_ptr error_ GUARDED_BY(mutex_);
};

// Runs `work` on this thread and on others that are free, at most `wanted` in all. Each should take work until none is
// left, or until another has `failed`. Throws the first failure once all have ended.
void run_together(size_t wanted, const std::function<void(const std::atomic<bool>& failed)>& work);

}  // namespace gpucryptfs
