// Export, restore and rotation on a FUSE filesystem, which syncfs does not reach.
#include <fcntl.h>

#include "tests/faults/store_fixture.hpp"
#include "trees/partial_name.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class OnFuse : public StoreFixture {
 protected:
  void cut_power_and_mount() {
    ext4_->cut_power();
    unmount_after_failure();
    ext4_->restart();
    mount();
  }
};

TEST_F(OnFuse, ACopyIsOnTheDiskByStatusZero) {
  const Path source = directory_ / "src";
  const Path other = directory_ / "other vault";
  const Bytes contents = seeded_bytes(100'000, 1);
  fs::create_directories(source / "d");
  write_file(source / "d/f", contents);
  fs::create_hard_link(source / "d/f", source / "hard");
  fs::create_symlink("d/f", source / "link");
  fs::permissions(source / "d", fs::perms(0750));
  for (const Words& step : {Words{"init", other, "--rsa-bits", "2048", "--kdf-memory", "8"},
                            {"import", other, source},
                            {"backup", other, source, "--no-cache"}}) {
    ASSERT_EQ(run_gpucryptfs(unlocking(step)).status, 0) << step[0];
  }

  for (const Words& job :
       {Words{"export", other, "/", plain_ / "exported"}, {"restore", other, "latest", plain_ / "new/restored"}}) {
    SCOPED_TRACE(job[0]);
    ASSERT_EQ(run_gpucryptfs(unlocking(job)).status, 0);
    cut_power_and_mount();
    const Path copy = Path(job[3]) / "src";
    EXPECT_EQ(names_in(copy), names_in(source));
    for (const char* name : {"d/f", "hard", "link"}) EXPECT_TRUE(read_file(copy / name) == contents) << name;
    EXPECT_EQ(attributes_of(copy / "d").st_mode, S_IFDIR | 0750);
  }
}

// rclone starts to upload a file when it is closed, and can lose one that is renamed meanwhile.
TEST_F(OnFuse, ACopyIsClosedOnlyOnceItHasItsName) {
  if (run({"sh", "-c", "strace -o /dev/null true"}).status != 0) GTEST_SKIP() << "strace is missing, or may not trace";
  const Path other = directory_ / "other vault";
  write_file(directory_ / "file", bytes_of("text"));
  for (const Words& step : {Words{"init", other, "--rsa-bits", "2048", "--kdf-memory", "8"},
                            {"import", other, directory_ / "file"},
                            {"backup", other, directory_ / "file", "--no-cache"}}) {
    ASSERT_EQ(run_gpucryptfs(unlocking(step)).status, 0) << step[0];
  }
  for (const Words& job : {Words{"export", other, "/", plain_ / "a"}, {"restore", other, "latest", plain_ / "b"}}) {
    // With -y, each descriptor is shown with the path that it has then.
    Words traced{"strace", kNoLeakCheck, "-fyetrace=close", "-o", directory_ / "trace", program_path()};
    std::ranges::copy(unlocking(job), std::back_inserter(traced));
    ASSERT_EQ(run(traced).status, 0) << job[0];
    const std::string closes = read_text(directory_ / "trace");
    EXPECT_NE(closes.find(job[3] + "/file>"), std::string::npos) << job[0];
    EXPECT_EQ(closes.find("gpucryptfs-partial-"), std::string::npos) << job[0];
  }
}

TEST_F(OnFuse, APartialFileIsNotClearedThroughAMountThatCannotSeeItsLock) {
  // The two directories stand for two mounts of one.
  for (const char* place : {"here", "there"}) fs::create_directory(plain_ / place);
  const auto hold_open = [&](const char* place) {
    return std::make_shared<Descriptor>(open_path_at(AT_FDCWD, plain_ / place));
  };
  std::optional<DirectoryLock> claim(hold_open("here"));
  const std::string name = claim->new_name();
  for (const char* place : {"here", "there"}) {
    write_file(plain_ / place / name, {});
    clear_leftover_partial_files(hold_open(place)->get());
    EXPECT_TRUE(fs::exists(plain_ / place / name)) << place;
  }
  claim.reset();
  clear_leftover_partial_files(hold_open("here")->get());
  EXPECT_TRUE(fs::is_empty(plain_ / "here"));
}

TEST_F(OnFuse, ARotationIsOnTheDiskByStatusZero) {
  const Path inner = plain_ / "inner";
  write_file(directory_ / "file", bytes_of("contents"));
  ASSERT_EQ(run_gpucryptfs(unlocking({"init", inner, "--rsa-bits", "2048", "--kdf-memory", "8"})).status, 0);
  ASSERT_EQ(run_gpucryptfs(unlocking({"import", inner, directory_ / "file"})).status, 0);
  remount();
  ASSERT_EQ(run_gpucryptfs(unlocking({"key", "rotate", inner})).status, 0);
  cut_power_and_mount();
  ASSERT_EQ(run_gpucryptfs(unlocking({"export", inner, "file", directory_ / "copy"})).status, 0);
  EXPECT_EQ(read_text(directory_ / "copy"), "contents");
  EXPECT_EQ(fs::last_write_time(directory_ / "copy"), fs::last_write_time(directory_ / "file"));
}

}  // namespace
}  // namespace gpucryptfs
