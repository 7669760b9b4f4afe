#include "keywrap/secret_pool.hpp"

#include <pthread.h>

#include <atomic>

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

// Batches start at one and grow, so that the first file waits for a single operation and later ones share a launch.
constexpr size_t kGrowth = 4;

// Higher in a child than in its parent. A process id would not do, since ids are used again.
uint64_t fork_count() {
  static std::atomic<uint64_t> count = 0;
  static const int error_number = pthread_atfork(nullptr, nullptr, [] { ++count; });
  if (error_number != 0) throw os_error("cannot watch for forks", error_number);
  return count;
}

}  // namespace

size_t SecretPool::next_batch_size() {
  const size_t largest = placement::kSecretsWrappedAhead.on(engine_.side_for_large_work());
  return last_batch_size_ = std::clamp<size_t>(kGrowth * last_batch_size_, 1, largest);
}

std::vector<FreshSecret> SecretPool::make_batch(size_t count) {
  std::vector<FreshSecret> batch = keys_.make_secrets(count);
  if (cache_ == nullptr) return batch;
  for (const FreshSecret& fresh : batch) cache_->add(fresh.wrapped, fresh.secret);
  return batch;
}

void SecretPool::top_up() {
  Lock lock(mutex_);
  if (is_topping_up_ || 2 * ready_.size() > last_batch_size_) return;
  is_topping_up_ = true;
  const size_t count = next_batch_size();
  lock.unlock();
  std::vector<FreshSecret> batch;
  try {
    batch = make_batch(count);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `take` will meet the error, and report it
  }
  lock.lock();
  is_topping_up_ = false;
  std::ranges::move(batch, std::back_inserter(ready_));
}

FreshSecret SecretPool::take() {
  const Lock lock(mutex_);
  if (const uint64_t forks = fork_count(); forks != forks_at_filling_) {
    ready_.clear();
    forks_at_filling_ = forks;
  }
  if (ready_.empty()) std::ranges::move(make_batch(next_batch_size()), std::back_inserter(ready_));
  FreshSecret fresh = std::move(ready_.back());
  ready_.pop_back();
  return fresh;
}

}  // namespace gpucryptfs
