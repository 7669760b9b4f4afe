#include "common/pool.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <future>

namespace gpucryptfs {
namespace {

class PoolTest : public testing::Test {
 protected:
  std::atomic<int> made_ = 0;
  bool fails_ = false;
  Pool<int> pool_{[this] { return fails_ ? throw std::range_error("no") : std::make_unique<int>(++made_); }};
};

TEST_F(PoolTest, GivesOutTheItemThatCameBackLast) {
  auto first = pool_.take();
  auto second = pool_.take();
  second.reset();
  first.reset();
  EXPECT_EQ(*pool_.take(), 1);
  const std::shared_ptr<int> shared = pool_.take();
  EXPECT_EQ(*pool_.take(), 2);
  EXPECT_EQ(made_, 2);
}

TEST_F(PoolTest, KeepsToTheLimit) {
  pool_.fill(2);
  pool_.fill(1);
  EXPECT_EQ(made_, 2);
  const auto kept = pool_.try_take(2);
  auto returned = pool_.try_take(2);
  const int number = *returned;
  EXPECT_FALSE(pool_.try_take(2));
  std::future<int> waiter = std::async(std::launch::async, [this] { return *pool_.take(2); });
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  returned.reset();
  EXPECT_EQ(waiter.get(), number);
}

TEST_F(PoolTest, AnItemThatFailedOrWasDiscardedLeavesRoomForAnother) {
  fails_ = true;
  EXPECT_THROW(pool_.take(1), std::range_error);
  EXPECT_THROW(pool_.fill(1), std::range_error);
  fails_ = false;
  auto item = pool_.try_take(1);
  ASSERT_TRUE(item);
  std::future<int> waiter = std::async(std::launch::async, [this] { return *pool_.take(1); });
  pool_.discard(std::move(item));
  EXPECT_EQ(waiter.get(), 2);
}

}  // namespace
}  // namespace gpucryptfs
