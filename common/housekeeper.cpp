#include "common/housekeeper.hpp"

namespace gpucryptfs {

void Housekeeper::schedule() {
  if (scheduled_) return;
  const Lock lock(mutex_);
  if (stopped_) return;
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop_token) { run(stop_token); });
  scheduled_ = true;
  wake_.notify_one();
}

void Housekeeper::stop() {
  std::jthread stopping;  // Joins after the lock is released.
  const Lock lock(mutex_);
  stopped_ = true;
  stopping = std::move(thread_);
}

void Housekeeper::run(const std::stop_token& stop_token) {
  Lock lock(mutex_);
  while (wake_.wait(lock, stop_token, [this] { return scheduled_.load(); })) {
    wake_.wait_for(lock, stop_token, interval_, [] { return false; });
    if (stop_token.stop_requested()) return;
    scheduled_ = false;
    lock.unlock();
    if (chore_()) scheduled_ = true;
    lock.lock();
  }
}

}  // namespace gpucryptfs
