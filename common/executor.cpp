#include "common/executor.hpp"

#include <pthread.h>

#include <csignal>
#include <mutex>
#include <thread>
#include <utility>  // Boost 1.74's Asio uses std::exchange without it.
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "common/cores.hpp"
#include "common/key_traces.hpp"

namespace gpucryptfs {
namespace {

// A backup has three queues at work: it reads, packs and encrypts. A network store needs 16 syncs at a time.
size_t limit_on_threads() { return std::max<size_t>(3 * worker_count(), 16); }

struct ProcessExecutor {
  std::mutex mutex;
  std::weak_ptr<Executor> executor;
};

// Never destroyed, since other threads may use the library while the program exits.
ProcessExecutor* const process_executor = [] {
  pthread_atfork(nullptr, nullptr, [] { std::construct_at(process_executor); });
  return new ProcessExecutor;
}();

}  // namespace

struct Executor::Parts {
  // A thread inherits the signal mask of the one that starts it.
  bool start_thread() {
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&stop_signals, number);
    sigset_t usual;
    pthread_sigmask(SIG_BLOCK, &stop_signals, &usual);
    try {
      threads.emplace_back([this] { jobs.run(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that there are will do.
    }
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
    return reserved < threads.size();
  }

  size_t most_threads = 0;
  boost::asio::io_context jobs;
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> keeps_threads{jobs.get_executor()};
  std::mutex mutex;  // Guards the next two.
  size_t reserved = 0;
  std::vector<std::jthread> threads;
};

std::shared_ptr<Executor> Executor::of_process() {
  const std::lock_guard lock(process_executor->mutex);
  std::shared_ptr<Executor> executor = process_executor->executor.lock();
  if (!executor) process_executor->executor = executor = std::make_shared<Executor>(limit_on_threads());
  return executor;
}

Executor::Executor(size_t most_threads) : parts_(std::make_unique<Parts>()) { parts_->most_threads = most_threads; }

Executor::~Executor() { parts_->keeps_threads.reset(); }

bool Executor::reserve() {
  const std::lock_guard lock(parts_->mutex);
  if (parts_->reserved == parts_->most_threads) return false;
  if (parts_->reserved == parts_->threads.size() && !parts_->start_thread()) return false;
  ++parts_->reserved;
  return true;
}

void Executor::run(std::function<void()> job) {
  boost::asio::post(parts_->jobs, [job = std::move(job)] {
    job();
    erase_key_traces();
  });
}

void Executor::release() {
  const std::lock_guard lock(parts_->mutex);
  --parts_->reserved;
}

}  // namespace gpucryptfs
