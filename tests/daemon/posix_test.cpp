// A mount against a plain directory, and the calls that few programs make.
#include <future>

#include "tests/daemon/random_operations.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class PosixTest : public MountedFixture {};

constexpr size_t kThreads = 4;

// Changes only this thread's stripes of a shared file. They are narrow, so that every stored page has several writers.
void work_on_stripes(const Path& path, size_t thread) {
  constexpr size_t kStripe = 1000;
  const Descriptor writer = open_file(path, thread % 2 == 0 ? O_WRONLY : O_RDWR);
  const Descriptor reader = open_file(path, O_RDONLY);
  std::mt19937_64 random(thread);
  for (int step = 0; step < 300; ++step) {
    const size_t start = random() % kStripe;
    const size_t offset = (((random() % 50 * kThreads) + thread) * kStripe) + start;
    Bytes data = seeded_bytes(kStripe - start, random());
    write_at(writer, offset, data);
    if (step % 25 == 0) {
      check_os(fallocate(writer.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, data.size()),
               "cannot punch");
      std::ranges::fill(data, 0);
    }
    if (step % 100 == 99) check_os(fdatasync(writer.get()), "cannot sync");
    if (step % 3 == 0) posix_fadvise(reader.get(), 0, 0, POSIX_FADV_DONTNEED);
    ASSERT_TRUE(read_at(reader, offset, data.size()) == data) << "thread " << thread << ", step " << step;
  }
}

void in_threads(const std::function<void(size_t thread)>& work) {
  std::array<std::future<void>, kThreads> threads;
  for (size_t i = 0; i < kThreads; ++i) threads[i] = std::async(std::launch::async, work, i);
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(MountTest, RandomCallsAgreeWithAPlainDirectoryAcrossRemounts) {
  const Path model = directory_ / "model";
  fs::create_directory(model);
  // Another seed: --gtest_random_seed=N
  RandomOperations operations(model, plain_, GTEST_FLAG_GET(random_seed));
  for (int round = 0; round < 5; ++round) {
    ASSERT_NO_FATAL_FAILURE(operations.run(1500)) << "in round " << round;
    operations.expect_agreement();
    launcher_ = round == 2 ? Words{"setarch", "--uname-2.6"} : Words{};  // On an old kernel no handle goes direct.
    remount({"-o", "strict"});
    operations.expect_agreement();
  }
}

TEST_P(MountTest, ThreadsOnOneFileAgreeWithAPlainDirectory) {
  for (const Path& path : {directory_ / "model", plain_ / "file"}) {
    write_file(path, {});
    in_threads([&](size_t thread) { work_on_stripes(path, thread); });
  }
  remount({"-o", "strict"});
  EXPECT_TRUE(read_file(plain_ / "file") == read_file(directory_ / "model"));
}

TEST_P(MountTest, ThreadsThatAppendLoseAndTearNothing) {
  constexpr size_t kRecord = 777;
  constexpr size_t kRecords = 200;
  in_threads([&](size_t thread) {
    const Descriptor log = open_file(plain_ / "log", (thread == 0 ? O_RDWR : O_WRONLY) | O_CREAT | O_APPEND);
    for (size_t i = 0; i < kRecords; ++i) write_fully(log.get(), Bytes(kRecord, thread), "a log");
  });
  remount();
  const Bytes log = read_file(plain_ / "log");
  ASSERT_EQ(log.size(), kThreads * kRecords * kRecord);
  std::array<size_t, kThreads> counts{};
  for (size_t at = 0; at < log.size(); at += kRecord) {
    ASSERT_EQ(std::ranges::count(ByteView(log).subspan(at, kRecord), log[at]), kRecord) << at;
    ++counts.at(log[at]);
  }
  EXPECT_EQ(std::ranges::count(counts, kRecords), kThreads);
}

TEST_F(PosixTest, DirectIoAgreesWithTheCache) {
  alignas(4096) std::array<uint8_t, 3 * 4096> buffer{};
  Bytes expected = seeded_bytes(20'000, 1);
  write_file(plain_ / "file", expected);
  const Descriptor cached = open_file(plain_ / "file", O_RDONLY);
  EXPECT_TRUE(read_at(cached, 0, 1 * kMiB) == expected);
  const Descriptor direct = open_file(plain_ / "file", O_RDWR | O_DIRECT);
  buffer.fill('d');
  write_at(direct, 4096, buffer);
  std::ranges::copy(buffer, expected.begin() + 4096);
  EXPECT_TRUE(read_at(cached, 0, 1 * kMiB) == expected);
  ASSERT_EQ(pread(direct.get(), buffer.data(), buffer.size(), 8192), 20'000 - 8192);
  EXPECT_TRUE(std::equal(expected.begin() + 8192, expected.end(), buffer.begin()));
}

TEST_F(PosixTest, RecordLocksHoldAcrossNames) {
  const Descriptor first = open_file(plain_ / "file", O_RDWR | O_CREAT);
  fs::create_hard_link(plain_ / "file", plain_ / "link");
  const Descriptor second = open_file(plain_ / "link", O_RDWR);
  const auto lock = [](const Descriptor& file, int command, off_t start) {
    const struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = 10};
    return errno_of(fcntl(file.get(), command, &range));
  };
  EXPECT_EQ(lock(first, F_SETLK, 0), 0);
  EXPECT_EQ(lock(second, F_OFD_SETLK, 9), EAGAIN);
  EXPECT_EQ(lock(second, F_OFD_SETLK, 10), 0);
  EXPECT_EQ(lock(first, F_SETLK, 19), EAGAIN);
}

TEST_F(PosixTest, AHugeSparseFileTakesNoRoomAndAnImpossibleOneIsRefused) {
  constexpr off_t kFar = off_t{1} << 40;
  {
    const Descriptor file = open_file(plain_ / "sparse", O_RDWR | O_CREAT);
    write_at(file, kFar, bytes_of("end"));
    EXPECT_EQ(errno_of(ftruncate(file.get(), std::numeric_limits<off_t>::max())), EFBIG);
    EXPECT_EQ(errno_of(pwrite(file.get(), "x", 1, std::numeric_limits<off_t>::max() - 1)), EFBIG);
  }
  remount({"-o", "strict"});
  const Descriptor file = open_file(plain_ / "sparse", O_RDONLY);
  EXPECT_LT(attributes_of(plain_ / "sparse").st_blocks, 100);
  EXPECT_GT(lseek(file.get(), 1 * kMiB, SEEK_DATA), kFar - 4096);
  EXPECT_EQ(text_of(read_at(file, kFar - 1, 100)), std::string_view("\0end", 4));
}

}  // namespace
}  // namespace gpucryptfs
