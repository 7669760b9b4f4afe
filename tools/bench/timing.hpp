#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

namespace gpucryptfs {

inline constexpr int kTimedPasses = 5;

// The median time of kTimedPasses calls, after one to warm up.
inline double median_seconds(const std::function<void()>& work) {
  work();
  std::array<double, kTimedPasses> seconds{};
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    work();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[kTimedPasses / 2];
}

}  // namespace gpucryptfs
