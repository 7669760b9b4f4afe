#include "common/work_queue.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <set>
#include <thread>

#include "common/executor.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

class FewThreads : public testing::TestWithParam<size_t> {
 protected:
  const std::shared_ptr<Executor> executor_ = std::make_shared<Executor>(GetParam());
};
INSTANTIATE_TEST_SUITE_P(WorkQueue, FewThreads, testing::Values(0, 1, 2, 16));

TEST_P(FewThreads, JobsCanWaitForQueuesOfTheirOwn) {
  std::atomic<int> leaves = 0;
  const std::function<void(int)> branch = [&](int depth) {
    WorkQueue queue(3, 1, executor_);
    for (int i = 0; i < 5; ++i) queue.post([&] { depth == 0 ? void(++leaves) : branch(depth - 1); });
    queue.finish();
  };
  branch(3);
  EXPECT_EQ(leaves, 625);
}

// As the jobs of an export wait for the pipeline.
TEST_P(FewThreads, JobsCanWaitForTheResultsOfASharedQueue) {
  WorkQueue inner(2, SIZE_MAX, executor_);
  WorkQueue outer(4, 4, executor_);
  std::atomic<int> sum = 0;
  for (int i = 1; i <= 200; ++i) {
    outer.post([&, i] {
      const auto result = std::make_shared<std::promise<int>>();
      std::future<int> future = result->get_future();
      inner.post([result, i] { result->set_value(i); });
      sum += future.get();
    });
  }
  outer.finish();
  EXPECT_EQ(sum, 20100);
}

TEST_P(FewThreads, QueuesTogetherKeepToTheLimit) {
  std::latch may_end(static_cast<ptrdiff_t>(GetParam() + 1));
  std::mutex mutex;
  std::set<std::thread::id> threads;
  const auto job = [&] {
    may_end.arrive_and_wait();
    const std::lock_guard lock(mutex);
    threads.insert(std::this_thread::get_id());
  };
  std::array queues{WorkQueue(10, 0, executor_), WorkQueue(10, 0, executor_)};
  size_t taken = 0;
  for (size_t i = 0; i < 20; ++i) taken += queues[i % 2].try_post(job) ? 1 : 0;
  may_end.count_down();
  for (WorkQueue& queue : queues) queue.finish();
  EXPECT_EQ(taken, GetParam());
  EXPECT_EQ(threads.size(), GetParam());
}

TEST_P(FewThreads, AnErrorReachesTheCallerAndLaterJobsAreOnlyDestroyed) {
  WorkQueue queue(1, SIZE_MAX, executor_);
  const auto held = std::make_shared<int>();
  const auto post_all = [&] {
    queue.post([] { throw std::range_error("first"); });
    for (int i = 0; i < 10; ++i) queue.post([held] { ++*held; });
    queue.finish();
  };
  EXPECT_THROW(post_all(), std::range_error);
  EXPECT_THROW(queue.finish(), std::range_error);
  EXPECT_THROW(queue.post([] {}), std::range_error);
  EXPECT_EQ(*held, 0);
  EXPECT_EQ(held.use_count(), 1);
}

TEST(WorkQueue, StartsNoSecondThreadForJobsThatFollowEachOther) {
  WorkQueue queue(8, 8, std::make_shared<Executor>(8));
  std::set<std::thread::id> threads;
  for (int i = 0; i < 200; ++i) {
    queue.post([&] { threads.insert(std::this_thread::get_id()); });
    queue.finish();
  }
  EXPECT_EQ(threads.size(), 1);
  EXPECT_FALSE(threads.contains(std::this_thread::get_id()));
}

TEST(WorkQueue, PostWaitsWhileTheQueueIsFull) {
  std::latch may_end(1);
  WorkQueue queue(1, 1);
  queue.post([&] { may_end.wait(); });
  queue.post([] {});
  const std::future<void> third = std::async(std::launch::async, [&] { queue.post([] {}); });
  EXPECT_EQ(third.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  may_end.count_down();
}

TEST(WorkQueue, ItsEndDropsWaitingJobsAndWaitsForRunningOnes) {
  bool first_has_ended = false;
  bool second_has_run = false;
  {
    auto promise = std::make_shared<std::promise<void>>();
    WorkQueue queue(1, 1);
    queue.post([&, second_is_gone = promise->get_future().share()] {
      second_is_gone.wait();
      first_has_ended = true;
    });
    queue.post([&, held = std::move(promise)] { second_has_run = true; });
  }
  EXPECT_TRUE(first_has_ended);
  EXPECT_FALSE(second_has_run);
}

// A job that writes to a closed pipe, or beyond 'ulimit -f', must still end the program.

TEST(Executor, ItsThreadsEndWithTheLastQueue) {
  const auto held = std::make_shared<int>();
  {
    WorkQueue first;
    {
      WorkQueue second;
      second.post([&] { thread_local const std::shared_ptr<int> until_thread_ends = held; });
    }
    EXPECT_EQ(held.use_count(), 2);
  }
  EXPECT_EQ(held.use_count(), 1);
}

TEST(Executor, AForkedChildGetsThreadsOfItsOwn) {
  if (std::string_view(kSanitizer) == "thread") GTEST_SKIP() << "the thread sanitizer starts no thread after a fork";
  WorkQueue parents;
  parents.post([] {});
  parents.finish();
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    std::latch all_have_begun(3);
    run_together(3, [&](const std::atomic<bool>& /*failed*/) { all_have_begun.arrive_and_wait(); });
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(RunTogether, HasSixteenThreadsOnAnyMachine) {
  std::latch all_have_begun(16);
  run_together(16, [&](const std::atomic<bool>& /*failed*/) { all_have_begun.arrive_and_wait(); });
  EXPECT_TRUE(all_have_begun.try_wait());
}

TEST(RunTogether, TellsTheOthersOfAFailureAndThrowsTheFirst) {
  std::atomic<int> begun = 0;
  const auto work = [&](const std::atomic<bool>& failed) {
    if (++begun == 3) throw std::range_error("first");
    while (!failed) std::this_thread::yield();
    throw std::logic_error("later");
  };
  EXPECT_THROW(run_together(3, work), std::range_error);
}

}  // namespace
}  // namespace gpucryptfs
