// Timing work, and spreading it over threads.
#pragma once

#include <algorithm>
#include <ctime>
#include <functional>
#include <future>
#include <vector>

#include "common/error.hpp"
#include "common/machine.hpp"

namespace gpucryptfs {

inline constexpr int kTimedPasses = 5;

inline double seconds_on(clockid_t clock) {
  timespec time{};
  check_os(clock_gettime(clock, &time), "cannot read a clock");
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

double seconds_taken_by(const auto& work) {
  const double start = seconds_on(CLOCK_MONOTONIC);
  work();
  return seconds_on(CLOCK_MONOTONIC) - start;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The median time of kTimedPasses calls, after one to warm up.
inline double median_seconds(const std::function<void()>& work) {
  work();
  std::vector<double> seconds(kTimedPasses);
  for (double& taken : seconds) taken = seconds_taken_by(work);
  return median(seconds);
}

// Calls `work` for each index below `count`, sharing them among threads.
inline void on_threads(size_t threads, size_t count, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> shares;
  shares.reserve(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    shares.push_back(std::async(std::launch::async, [&, thread] {
      for (size_t i = thread; i < count; i += threads) work(i);
    }));
  }
  for (auto& share : shares) share.get();
}

}  // namespace gpucryptfs
