// The threads on which the process does work side by side. Give them jobs through a WorkQueue.
#pragma once

#include <thread>
#include <utility>  // Boost 1.74's Asio uses std::exchange without it.
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "common/key_traces.hpp"
#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. It takes a job only if a thread is free for it, so no job waits here behind jobs that wait for it. A
// thread starts only when all others are busy, and does not wake while there is no job.
class Executor {
 public:
  explicit Executor(size_t most_threads) : most_threads_(most_threads) {}
  // Waits for the threads to end.
  ~Executor() { keeps_threads_.reset(); }

  // Sets a thread aside for one call of `run`. False if all are taken, and no other may or can be started.
  [[nodiscard]] bool reserve() {
    const Lock lock(mutex_);
    if (reserved_ == threads_.size() && reserved_ < most_threads_) try_starting_thread();
    if (reserved_ == threads_.size()) return false;
    ++reserved_;
    return true;
  }

  // `job` throws nothing.
  template <typename Job>
  void run(Job job) {
    boost::asio::post(jobs_, [job = std::move(job)]() mutable {
      job();
      erase_key_traces();  // The thread may now sleep for long.
    });
  }

  // Undoes `reserve`. A job calls it just before it announces its end, so that the next job finds its thread free.
  void release() {
    const Lock lock(mutex_);
    --reserved_;
  }

 private:
  void try_starting_thread() REQUIRES(mutex_) {
    try {
      threads_.emplace_back([this] { jobs_.run(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that there are will do.
    }
  }

  const size_t most_threads_;
  boost::asio::io_context jobs_;
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> keeps_threads_{jobs_.get_executor()};
  Mutex mutex_;
  size_t reserved_ GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> threads_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
