// The bounds on what a mount holds, and the options that set them.
#include <sys/utsname.h>

#include <cstring>

#include "daemon/fuse/bulk_queue.hpp"
#include "daemon/process/mount_options.hpp"
#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

class ScaleTest : public VaultFixture {};

TEST_F(ScaleTest, IdleInodesAreShedAndOpenOnesStay) {
  utsname system{};
  ASSERT_EQ(uname(&system), 0);
  if (strverscmp(system.release, "6.18") < 0) GTEST_SKIP() << "this kernel cannot be asked to forget inodes";
  mount({"-o", "cached_inodes=64,cached_directories=1"});
  const Descriptor held = open_file(plain_ / "held", O_RDWR | O_CREAT);
  const ino_t number = attributes_of(plain_ / "held").st_ino;
  constexpr int kFiles = 500;
  for (int i = 0; i < kFiles; ++i) {
    write_at(open_file(plain_ / std::to_string(i), O_WRONLY | O_CREAT), 0, bytes_of(std::to_string(i)));
  }
  EXPECT_TRUE(eventually([&] { return status().cached_inodes < 128; })) << status().cached_inodes;
  for (int i = 0; i < kFiles; ++i) EXPECT_EQ(read_text(plain_ / std::to_string(i)), std::to_string(i));
  EXPECT_TRUE(eventually([&] { return status().cached_inodes < 128; })) << status().cached_inodes;

  write_at(held, 0, bytes_of("still here"));
  EXPECT_EQ(read_text(plain_ / "held"), "still here");
  EXPECT_EQ(attributes_of(plain_ / "held").st_ino, number);
}

TEST_F(ScaleTest, BuffersStayWithinTheirLimit) {
  const Bytes data = seeded_bytes(12 * kMiB, 1);
  for (const auto& [options, limit] : {std::pair{"direct_io,buffer_mib=0,poll_us=0", 0 * kMiB},
                                       std::pair{"direct_io,buffer_mib=5,poll_us=1000", 5 * kMiB}}) {
    mount({"-o", options, "--engine", "cpu"});  // A GPU's own buffers would come on top.
    write_at(open_file(plain_ / "file", O_WRONLY | O_CREAT | O_TRUNC), 0, data);
    EXPECT_TRUE(read_at(open_file(plain_ / "file", O_RDONLY), 0, data.size()) == data);
    EXPECT_EQ(status().peak_buffer_bytes, limit);
    unmount();
  }
}

TEST_F(ScaleTest, TheBenchmarkFindsThatListingOpensNothingAndRandomReadsStaySmall) {
  const Finished bench = run_gpucryptfs({"bench", "scale", "--quick", "--engine", "cpu", "--dir", directory_.path()});
  ASSERT_EQ(bench.status, 0) << bench.errors;
  const auto figure = [&](std::string_view name) {
    return std::stod(bench.output.substr(bench.output.find("cpu", bench.output.find(name)) + 3));
  };
  EXPECT_EQ(figure("1000 files: stored files opened"), 0);
  EXPECT_EQ(figure("1000 files: RSA operations"), 0);
  EXPECT_GE(figure("1024 GiB: decrypted"), 4096);
  EXPECT_LE(figure("1024 GiB: decrypted"), 3 * 4096);
}

TEST(BulkQueueTest, WorkBeyondTheLimitWaitsInOrderAndHoldsNoThread) {
  BulkQueue queue({.usual = 1, .narrowed = 1});
  std::string order;
  queue.run([&] {
    queue.run([&] { order += 'b'; });
    queue.run([&] { order += 'c'; });
    order += 'a';
  });
  queue.run([&] { order += 'd'; });
  EXPECT_EQ(order, "abcd");
}

TEST(BulkQueueTest, NarrowingHoldsWorkBackOnlyForItsTime) {
  BulkQueue queue({.usual = 2, .narrowed = 1});
  std::string order;
  queue.run([&] {
    queue.run([&] {
      queue.run([&] { order += 'c'; });
      queue.narrow_for(std::chrono::hours(1));  // So this thread leaves 'c' to the other.
      order += 'a';
    });
    queue.run([&] { order += 'd'; });
    order += 'b';
  });
  EXPECT_EQ(order, "abcd");

  queue.narrow_for({});
  queue.run([&] {
    queue.run([&] { order += 'e'; });
    order += 'f';
  });
  EXPECT_EQ(order, "abcdef");
}

TEST(MountOptionsTest, NumbersHaveBounds) {
  MountOptions options;
  apply_mount_options("cached_keys=10000,ro,poll_us=0", options);
  EXPECT_EQ(options.cached_keys, 10000U);
  EXPECT_EQ(options.poll_us, 0U);
  for (const char* bad : {"poll_us", "poll_us=", "poll_us=-1", "poll_us=1001", "poll_us=5x", "cached_keys=1", "ro=1"}) {
    EXPECT_EQ(error_from([&] { apply_mount_options(bad, options); }).failure(), Failure::usage) << bad;
  }
}

}  // namespace
}  // namespace gpucryptfs
