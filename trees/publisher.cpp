#include "trees/publisher.hpp"

#include <utility>

#include "common/bytes.hpp"
#include "common/error.hpp"

namespace gpucryptfs {
namespace {

// These bound what a kill leaves under partial names.
constexpr size_t kMostWaitingFiles = 4096;
constexpr uint64_t kMostWaitingBytes = kGiB;

}  // namespace

void Publisher::add(uint64_t size, Publish publish) {
  {
    const Lock lock(mutex_);
    waiting_.push_back(std::move(publish));
    waiting_bytes_ += size;
    if (waiting_.size() < kMostWaitingFiles && waiting_bytes_ < kMostWaitingBytes) return;
  }
  publish_all();
}

void Publisher::publish_all() {
  Lock lock(mutex_);
  const std::vector<Publish> batch = std::exchange(waiting_, {});
  waiting_bytes_ = 0;
  lock.unlock();
  if (batch.empty()) return;

  const std::exception_ptr sync_error = thrown_by(sync_);
  std::vector<std::function<void()>> steps;
  steps.reserve(batch.size());
  for (const Publish& publish : batch) steps.emplace_back([&] { publish(sync_error); });
  run_each(steps);
}

void run_each(const std::vector<std::function<void()>>& steps) {
  std::exception_ptr first_error;
  for (const std::function<void()>& step : steps) {
    const std::exception_ptr error = thrown_by(step);
    if (!first_error) first_error = error;
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace gpucryptfs
