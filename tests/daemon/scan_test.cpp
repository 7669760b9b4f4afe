// What reading and listing many files costs in RSA operations.
#include <fmt/core.h>

#include "common/cores.hpp"
#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

class ScanTest : public MountedFixture {
 protected:
  static constexpr uint64_t kFiles = 120;

  void SetUp() override {
    MountedFixture::SetUp();
    for (uint64_t index = 0; index < kFiles; ++index) {
      std::filesystem::create_directory(path_of(index).parent_path());
      write_file(path_of(index), bytes_of(std::to_string(index)));
    }
    remount();
  }

  [[nodiscard]] Path path_of(uint64_t index) const { return plain_ / fmt::format("{:02}/{:03}", index / 10, index); }
  void read_files(uint64_t first, uint64_t end) const {
    for (uint64_t index = first; index < end; ++index) EXPECT_EQ(read_text(path_of(index)), std::to_string(index));
  }
  [[nodiscard]] uint64_t unwraps() const {
    const EngineReport report = status().engine;
    return report.on_cpu.rsa_private_operations + report.on_gpu.rsa_private_operations;
  }
};

TEST_F(ScanTest, ListingUnwrapsNothingAndAFewFilesOnlyTheirOwn) {
  EXPECT_EQ(run({"ls", "-lR", plain_}).status, 0);
  EXPECT_EQ(unwraps(), 0U);
  read_files(0, 3);
  EXPECT_EQ(unwraps(), 3U);
}

TEST_F(ScanTest, AScanIsRunAheadOfAcrossDirectoriesButNotWithoutBound) {
  remount({"--engine", "cpu"});  // A GPU's bound lies beyond these few files.
  read_files(0, 20);
  EXPECT_TRUE(eventually([&] { return unwraps() >= 30; }));
  EXPECT_LE(unwraps(), 3 * 20U);
  read_files(20, kFiles);
  EXPECT_EQ(unwraps(), kFiles);
}

TEST_F(ScanTest, AutoLeavesTheGpuOutOfShortJobsAndBringsItInForALongScan) {
  if (!machine_has_gpu() || usable_cores() < 4) GTEST_SKIP() << "this needs a GPU and four cores";
  remount({"--engine", "auto"});
  ASSERT_TRUE(eventually([&] { return !status().engine.gpu_name.empty(); }));
  read_files(0, 8);
  {
    const Descriptor log = open_file(plain_ / "log", O_WRONLY | O_CREAT);
    const Bytes block = seeded_bytes(4 * kKiB, 1);
    for (uint64_t offset = 0; offset < 64 * kMiB; offset += block.size()) write_at(log, offset, block);
  }
  EXPECT_EQ(status().engine.on_gpu.bytes_encrypted, 0U);
  EXPECT_EQ(status().engine.on_gpu.rsa_private_operations, 0U);

  const auto on_gpu = [&] { return status().engine.on_gpu.rsa_private_operations; };
  read_files(8, 40);
  ASSERT_TRUE(eventually([&] { return on_gpu() > 0; }));
  const uint64_t rehearsed = on_gpu();
  read_files(40, 50);
  EXPECT_TRUE(eventually([&] { return on_gpu() > rehearsed; }));
}

}  // namespace
}  // namespace gpucryptfs
