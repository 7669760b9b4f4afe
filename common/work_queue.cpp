#include "common/work_queue.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>  // Boost 1.74's Asio uses std::exchange without it.

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include "common/cores.hpp"
#include "common/descriptor_share.hpp"

namespace gpucryptfs {
namespace {

// Jobs sleep on the disk, so a small machine needs more threads than it has cores. Each holds a few descriptors.
size_t thread_count() { return std::min<size_t>(std::clamp(usable_cores(), 4U, 16U), descriptor_share(32)); }

}  // namespace

struct WorkQueue::Parts {
  std::exception_ptr first_error() {
    const std::lock_guard lock(mutex);
    return error;
  }

  void throw_if_failed() {
    if (const std::exception_ptr thrown = first_error()) std::rethrow_exception(thrown);
  }

  std::mutex mutex;  // Guards the next two.
  std::exception_ptr error;
  size_t room = 2 * thread_count();
  std::condition_variable job_ended;
  boost::asio::thread_pool threads{thread_count()};
};

WorkQueue::WorkQueue() : parts_(std::make_unique<Parts>()) {}

WorkQueue::~WorkQueue() = default;

void WorkQueue::post(std::function<void()> job) {
  parts_->throw_if_failed();
  {
    std::unique_lock lock(parts_->mutex);
    parts_->job_ended.wait(lock, [this] { return parts_->room > 0; });
    --parts_->room;
  }
  boost::asio::post(parts_->threads, [parts = parts_.get(), job = std::move(job)] {
    try {
      if (!parts->first_error()) job();
    } catch (...) {
      const std::lock_guard lock(parts->mutex);
      if (!parts->error) parts->error = std::current_exception();
    }
    const std::lock_guard lock(parts->mutex);
    ++parts->room;
    parts->job_ended.notify_one();
  });
}

void WorkQueue::finish() {
  parts_->threads.join();
  parts_->throw_if_failed();
}

}  // namespace gpucryptfs
