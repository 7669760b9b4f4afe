#include "common/bounded_cache.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace gpucryptfs {
namespace {

TEST(BoundedCache, AgreesWithAListInTheOrderOfUse) {
  std::mt19937 random(1);
  size_t capacity = 4;
  BoundedCache<unsigned, int> cache(capacity);
  std::vector<std::pair<unsigned, int>> model;  // The newest first.
  for (int step = 0; step < 5000; ++step) {
    const unsigned key = random() % 8;
    const auto found = std::ranges::find(model, key, &std::pair<unsigned, int>::first);
    const std::optional<int> held = found == model.end() ? std::nullopt : std::optional(found->second);
    const unsigned choice = random() % 20;
    if (held && choice != 0) model.erase(found);
    if (choice == 0) {
      cache.set_capacity(capacity = random() % 7);
    } else if (choice < 3) {
      cache.erase(key);
    } else if (choice < 12) {
      ASSERT_EQ(cache.find(key), held) << step;
      if (held) model.emplace(model.begin(), key, *held);
    } else {
      ASSERT_EQ(cache.add(key, step), held.value_or(step)) << step;
      model.emplace(model.begin(), key, held.value_or(step));
    }
    model.resize(std::min(model.size(), capacity));
  }
}

TEST(BoundedCache, KeepsNothingOfAValueThatCouldNotBeMade) {
  BoundedCache<int, int> cache(1);
  cache.add(1, 10);
  EXPECT_THROW(cache.find_or_make(2, []() -> int { throw std::runtime_error("no"); }), std::runtime_error);
  EXPECT_EQ(cache.find(2), std::nullopt);
  EXPECT_EQ(cache.find_or_make(1, []() -> int { throw std::runtime_error("no"); }), 10);
}

TEST(BoundedCache, DestroysWhatItDropsOutsideItsLock) {
  BoundedCache<int, std::shared_ptr<void>> cache(1);
  int destroyed = 0;
  const auto value = [&] {
    return std::shared_ptr<void>(nullptr, [&](void* /*null*/) { destroyed += cache.find(0) ? 0 : 1; });
  };
  cache.add(1, value());
  cache.add(2, value());
  EXPECT_EQ(destroyed, 1);
  cache.add(2, value());
  EXPECT_EQ(destroyed, 2);
  cache.erase(2);
  EXPECT_EQ(destroyed, 3);
  cache.add(3, value());
  cache.set_capacity(0);
  EXPECT_EQ(destroyed, 4);
}

}  // namespace
}  // namespace gpucryptfs
