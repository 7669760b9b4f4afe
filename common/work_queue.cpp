#include "common/work_queue.hpp"

#include <pthread.h>

#include <utility>

#include "common/descriptor.hpp"
#include "common/executor.hpp"
#include "common/machine.hpp"
#include "common/mutex.hpp"

namespace gpucryptfs {
namespace {

// A restore has three queues at work, for files, for their parts and for reading ahead. A network store needs 16 syncs
// at a time, beside all else.
size_t limit_on_threads() { return 3 * worker_count() + 16; }

struct ProcessExecutor {
  Mutex mutex;
  std::weak_ptr<Executor> executor GUARDED_BY(mutex);
};

// Never destroyed, since other threads may use the library while the program exits.
ProcessExecutor* const process_executor = [] {
  pthread_atfork(nullptr, nullptr, [] { std::construct_at(process_executor); });
  return new ProcessExecutor;
}();

}  // namespace

std::shared_ptr<Executor> executor_of_process() {
  const Lock lock(process_executor->mutex);
  std::shared_ptr<Executor> executor = process_executor->executor.lock();
  if (!executor) process_executor->executor = executor = std::make_shared<Executor>(limit_on_threads());
  return executor;
}

// Each job holds a few descriptors.
WorkQueue::WorkQueue()
    : most_threads_(std::min(worker_count(), descriptor_share(32))),
      most_waiting_(most_threads_),
      executor_(executor_of_process()) {}

WorkQueue::~WorkQueue() {
  Lock lock(mutex_);
  std::list<Job> dropped = std::exchange(waiting_, {});
  lock.unlock();
  dropped.clear();
  lock.lock();
  progress_.wait(lock, [this]() REQUIRES(mutex_) { return threads_ == 0; });
}

void WorkQueue::post(Job job) {
  Lock lock(mutex_);
  progress_.wait(lock,
                 [this]() REQUIRES(mutex_) { return threads_ < most_threads_ || waiting_.size() < most_waiting_; });
  if (error_) std::rethrow_exception(error_);
  if (threads_ == most_threads_) return waiting_.push_back(std::move(job));
  if (start(job, lock)) return;
  lock.unlock();
  perform(std::move(job));
}

bool WorkQueue::try_post(Job job) {
  Lock lock(mutex_);
  return !error_ && threads_ < most_threads_ && start(job, lock);
}

void WorkQueue::finish() {
  Lock lock(mutex_);
  progress_.wait(lock, [this]() REQUIRES(mutex_) { return threads_ == 0; });
  if (error_) std::rethrow_exception(error_);
}

// If it returns true, it has taken the job and released the lock.
bool WorkQueue::start(Job& job, std::unique_lock<std::mutex>& lock) {
  if (!executor_->reserve()) return false;
  ++threads_;
  lock.unlock();  // The thread that wakes may take this one's core.
  try {
    executor_->run([this, first = std::move(job)]() mutable { work(std::exchange(first, nullptr)); });
  } catch (...) {
    lock.lock();
    release_thread();
    throw;
  }
  return true;
}

void WorkQueue::perform(Job job) {  // NOLINT(performance-unnecessary-value-param): it is destroyed here, with no lock.
  try {
    if (job) job();
  } catch (...) {
    const Lock lock(mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

void WorkQueue::work(Job job) {
  while (true) {
    perform(std::exchange(job, nullptr));
    Lock lock(mutex_);
    if (waiting_.empty()) return release_thread();
    job.swap(waiting_.front());
    waiting_.pop_front();
    const bool is_dropped = error_ != nullptr;
    lock.unlock();
    progress_.notify_one();
    if (is_dropped) job = nullptr;
  }
}

// Once the lock is released after this, the queue may be gone.
void WorkQueue::release_thread() {
  executor_->release();
  --threads_;
  progress_.notify_all();
}

void run_together(size_t wanted, const std::function<void(const std::atomic<bool>& failed)>& work) {
  std::atomic<bool> failed = false;
  if (wanted <= 1) return work(failed);
  std::exception_ptr error;  // Written by the thread that sets `failed`.
  const auto guarded = [&] {
    try {
      work(failed);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  WorkQueue others(wanted - 1, 0);
  for (size_t count = 1; count < wanted && others.try_post(std::cref(guarded));) ++count;
  guarded();
  others.finish();
  if (error) std::rethrow_exception(error);
}

}  // namespace gpucryptfs
