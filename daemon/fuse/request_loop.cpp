#include "daemon/fuse/request_loop.hpp"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/mutex.hpp"
#include "daemon/fuse/request.hpp"
#include "daemon/process/outcome.hpp"

namespace gpucryptfs {
namespace {

using Clock = std::chrono::steady_clock;

// Started on demand. Some are left for look-ups even when a slow store holds up all the kernel's writeback.
constexpr size_t kMostThreads = kBackgroundRequests + 128;
// After a poll that finds nothing, twice as many polls are skipped, up to this. Each success takes an eighth off.
// So a slow program, or one that needs this very core, costs next to nothing.
constexpr uint32_t kLongestBackOff = 1024;

// Readable once a stop signal has come, to whichever thread. Never closed, since a handler may run at any time.
std::atomic<int> signalled = -1;

void on_stop_signal(int /*signal*/) {
  const int interrupted_errno = errno;
  eventfd_write(signalled, 1);
  errno = interrupted_errno;
}

// The device wakes one thread and is then no longer watched. Whoever is woken, or stops the watch in order to poll,
// starts it again before answering, so a slow request holds up no other.
class RequestLoop {
 public:
  RequestLoop(fuse_session* session, Pipeline* pipeline, std::chrono::microseconds poll_time)
      : session_(session), pipeline_(pipeline), device_(fuse_session_fd(session)), poll_time_(poll_time) {
    check_os(fcntl(device_, F_SETFL, check_os(fcntl(device_, F_GETFL), kAction) | O_NONBLOCK), kAction);
    epoll_event stopping{.events = EPOLLIN};
    check_os(epoll_ctl(events_.get(), EPOLL_CTL_ADD, stop_.get(), &stopping), kAction);
    sigemptyset(&stop_signals_);
    for (const int signal : kStopSignals) sigaddset(&stop_signals_, signal);
  }

  void run(const std::function<void()>& on_signal) {
    watch_device();
    // The threads inherit the mask, so no signal interrupts a request.
    sigset_t usual;
    pthread_sigmask(SIG_BLOCK, &stop_signals_, &usual);
    add_thread();
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
    std::array stopping{pollfd{.fd = stop_.get(), .events = POLLIN}, pollfd{.fd = signalled, .events = POLLIN}};
    while (poll(stopping.data(), stopping.size(), -1) <= 0) continue;
    const Outcome failure = stopped_ ? std::nullopt : outcome_of(on_signal);

    stop(0);
    Lock lock(threads_mutex_);
    std::vector<std::jthread> threads = std::move(threads_);
    lock.unlock();
    threads.clear();
    // ECONNABORTED is an unmount that came while a request was being read.
    if (error_ != 0 && error_ != ECONNABORTED) throw os_error("the connection to the kernel failed", error_);
    if (failure) throw Error(*failure);
  }

 private:
  static constexpr std::string_view kAction = "cannot wait for requests";

  void stop(int error_number) {
    if (!stopped_.exchange(true)) error_ = error_number;
    eventfd_write(stop_.get(), 1);
  }

  void add_thread() {
    const Lock lock(threads_mutex_);
    if (stopped_ || threads_.size() == kMostThreads) return;
    ++waiting_;
    try {
      threads_.emplace_back([this] { work(); });
    } catch (const std::exception&) {
      --waiting_;
      if (threads_.empty()) stop(EAGAIN);
    }
  }

  void watch_device() {
    epoll_event readable{.events = EPOLLIN | EPOLLONESHOT};
    if (epoll_ctl(events_.get(), EPOLL_CTL_MOD, device_, &readable) != 0) watch_device_anew();
  }

  void watch_device_anew() {
    epoll_event readable{.events = EPOLLIN | EPOLLONESHOT};
    // EEXIST: another thread was quicker.
    if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, device_, &readable) != 0 && errno != EEXIST) stop(errno);
  }

  // These three return whether they have got a request.
  bool receive(Request& request) {
    const int result = request.receive();
    if (result <= 0 && result != -EAGAIN && result != -EINTR) stop(-result);
    return result > 0;
  }

  bool wait_for(Request& request) {
    epoll_event event{};
    if (epoll_wait(events_.get(), &event, 1, -1) <= 0 || stopped_) return false;
    // Receiving a large write is a long copy, which other writers must not wait for.
    const bool expects_copy = since_large_write_.load(std::memory_order_relaxed) < kRequestsAfterLargeWrite;
    if (expects_copy) watch_device();
    const bool received = receive(request);
    if (!expects_copy) watch_device();
    return received;
  }

  bool poll_for(Request& request) {
    const Lock lock(poll_mutex_, std::try_to_lock);
    // With several programs at work, a request is often waiting, and waking a thread for each would set the pace.
    if (!lock || poll_time_.count() == 0) return receive(request);
    if (chances_to_pass_ > 0) {
      --chances_to_pass_;
      return receive(request);
    }
    epoll_ctl(events_.get(), EPOLL_CTL_DEL, device_, nullptr);
    const Clock::time_point deadline = Clock::now() + poll_time_;
    bool received = false;
    bool in_time = true;
    while (!received && in_time) {
      received = receive(request);
      in_time = Clock::now() < deadline;
    }
    watch_device_anew();
    if (in_time) {
      back_off_ = back_off_ * 7 / 8;
    } else {
      chances_to_pass_ = back_off_;
      back_off_ = std::min(2 * back_off_ + 1, kLongestBackOff);
    }
    return received;
  }

  // Returns whether another is likely to follow soon.
  bool answer(Request& request) {
    const bool is_large_write = request.is_large(FUSE_WRITE);
    const uint32_t since = is_large_write ? 0 : std::min(since_large_write_ + 1, kRequestsAfterLargeWrite);
    since_large_write_.store(since, std::memory_order_relaxed);
    const bool is_small = since == kRequestsAfterLargeWrite && !request.is_large(FUSE_READ);
    request.answer();
    return is_small;
  }

  void work() {
    Request request(session_, pipeline_);
    while (!stopped_) {
      request.give_buffer_back();
      if (!wait_for(request)) continue;
      if (--waiting_ == 0) add_thread();
      while (answer(request) && !stopped_ && poll_for(request)) continue;
      ++waiting_;
    }
  }

  // A write from unaligned memory comes as a large request and a small one.
  static constexpr uint32_t kRequestsAfterLargeWrite = 8;

  fuse_session* const session_;
  Pipeline* const pipeline_;
  const int device_;
  const std::chrono::microseconds poll_time_;
  const Descriptor events_{check_os(epoll_create1(EPOLL_CLOEXEC), kAction)};
  const Descriptor stop_{check_os(eventfd(0, EFD_CLOEXEC), kAction)};
  sigset_t stop_signals_{};

  std::atomic<bool> stopped_ = false;
  std::atomic<int> error_ = 0;
  std::atomic<size_t> waiting_ = 0;
  std::atomic<uint32_t> since_large_write_ = kRequestsAfterLargeWrite;

  Mutex poll_mutex_;  // Held by the one thread that polls.
  uint32_t back_off_ GUARDED_BY(poll_mutex_) = 0;
  uint32_t chances_to_pass_ GUARDED_BY(poll_mutex_) = 0;

  Mutex threads_mutex_;
  std::vector<std::jthread> threads_ GUARDED_BY(threads_mutex_);
};

}  // namespace

void catch_stop_signals() {
  signalled = check_os(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot handle signals");
  // One that is ignored, as under nohup, stays so.
  for (const int signal : kStopSignals) {
    if (std::signal(signal, on_stop_signal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

void serve_requests(fuse_session* session, Pipeline* pipeline, std::chrono::microseconds poll_time,
                    const std::function<void()>& on_signal) {
  RequestLoop(session, pipeline, poll_time).run(on_signal);
}

}  // namespace gpucryptfs
