// Backups and the freeing of space, under power cuts and on a full disk.
#include <fmt/format.h>

#include <csignal>

#include "tests/faults/store_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class BackupFaultTest : public StoreFixture {
 protected:
  void SetUp() override {
    StoreFixture::SetUp();
    if (IsSkipped()) return;
    unmount();
    fs::create_directory(source_);
  }

  void expect_status(const Words& arguments, int status, const char* words = "") const {
    const Finished finished = run_gpucryptfs(unlocking(arguments));
    EXPECT_EQ(finished.status, status) << arguments.front() << ": " << finished.output << finished.errors;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, finished.errors);
  }

  // Adds a file that stays, and replaces one that does not: each pack will be partly unused.
  void change_source(size_t lasting_size, size_t passing_size) {
    ++version_;
    write_file(source_ / fmt::format("lasting {}", version_), seeded_bytes(lasting_size, version_));
    write_file(source_ / "passing", seeded_bytes(passing_size, 1000 + version_));
  }

  void expect_latest_is_source() const {
    fs::remove_all(directory_ / "out");
    expect_status({"restore", vault_, "latest", directory_ / "out"}, 0);
    EXPECT_EQ(run({"diff", "-r", source_, directory_ / "out/source"}).status, 0);
  }

  // Cuts the power as the command is about to make its `count`th rename. Returns false if it ended first.
  bool cut_power_at_rename(int count, const Words& arguments) const {
    Words command{"strace",
                  kNoLeakCheck,
                  "-qq",
                  "-e",
                  "trace=/^rename",
                  "-e",
                  fmt::format("inject=/^rename:signal=KILL:when={}", count),
                  program_path()};
    std::ranges::copy(unlocking(arguments), back_inserter(command));
    const Finished finished = run(command);
    EXPECT_TRUE(finished.status == 0 || finished.status == 128 + SIGKILL) << finished.errors;
    // A commit of the journal saves every name, and no data that was not synced. A finished command gets none.
    if (finished.status != 0) {
      check_os(fsync(open_file(vault_ / "another program's file", O_WRONLY | O_CREAT | O_TRUNC).get()), "fsync");
    }
    ext4_->cut_power();
    ext4_->restart();
    return finished.status != 0;
  }

  static bool can_trace() { return run({"sh", "-c", "strace -qq -e trace=none true"}).status == 0; }

  const Path source_ = directory_ / "source";
  const Words backup_{"backup", vault_, source_, "--no-cache"};
  const Words forget_{"forget", vault_, "--keep-last", "1"};
  uint64_t version_ = 0;
};

// Every name in the store is given and taken by a rename.
TEST_F(BackupFaultTest, APowerCutAtEachStepOfABackupLeavesOnlyWholeSnapshots) {
  if (!can_trace()) GTEST_SKIP() << "this takes strace";
  int step = 1;
  for (bool was_cut = true; was_cut && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    change_source(20 * kKiB, 20 * kKiB);
    was_cut = cut_power_at_rename(step, backup_);
    expect_status({"fsck", vault_}, 0);
  }
  EXPECT_GT(step, 5);
  expect_latest_is_source();
}

TEST_F(BackupFaultTest, APowerCutAtEachStepOfForgetKeepsTheLastSnapshot) {
  if (!can_trace()) GTEST_SKIP() << "this takes strace";
  change_source(20 * kKiB, 20 * kKiB);
  expect_status(backup_, 0);
  int step = 1;
  for (bool was_cut = true; was_cut && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    change_source(20 * kKiB, 20 * kKiB);
    expect_status(backup_, 0);
    was_cut = cut_power_at_rename(step, forget_);
    expect_status({"fsck", vault_}, 0);
    expect_status(forget_, 0);
  }
  EXPECT_GT(step, 6);
  expect_latest_is_source();
}

TEST_F(BackupFaultTest, OnAFullDiskSpaceIsFreedWithRoomForOnePacksNeededChunks) {
  for (int round = 0; round < 4; ++round) {
    change_source(kMiB, 2 * kMiB);
    expect_status(backup_, 0);
  }
  const Path filler = vault_ / "filler";
  fill_up_with(filler);
  expect_status(backup_, 1, "No space left");
  expect_status(forget_, 3, "no space to copy the 1048576 bytes");
  fill_up_with(filler);
  expect_status({"forget", vault_, "--prune"}, 3, "no space to copy the 1048576 bytes");
  expect_latest_is_source();

  fs::resize_file(filler, fs::file_size(filler) - 3 * kMiB / 2);
  expect_status({"forget", vault_, "--prune"}, 0);
  EXPECT_GT(fs::space(vault_).available, 7 * kMiB);
  expect_status({"fsck", vault_}, 0);
  expect_latest_is_source();
}

// With no inode left, not even an empty file or directory can be made.
TEST_F(BackupFaultTest, OnADiskWithNoRoomAtAllUnusedPacksGo) {
  const Path disk = directory_ / "small";
  fs::create_directory(disk);
  const Tmpfs tmpfs(disk, 8 * kMiB);
  const Path vault = disk / "vault";
  ASSERT_EQ(run({"cp", "-a", vault_, vault}).status, 0);
  change_source(0, kMiB);
  expect_status({"backup", vault, source_, "--no-cache"}, 0);
  ASSERT_EQ(run({"mount", "-o", "remount,nr_inodes=100", disk}).status, 0);
  const Words use_up_inodes{"sh", "-c", R"(cd "$0"; while mktemp -p . >/dev/null; do :; done)", disk};
  run(use_up_inodes);
  expect_status({"backup", vault, source_, "--no-cache"}, 1, "No space left");

  fs::remove(fs::directory_iterator(vault / "backups/00000001/snapshots")->path());
  run(use_up_inodes);
  expect_status({"forget", vault, "--prune"}, 0);
  EXPECT_TRUE(fs::is_empty(vault / "backups/00000001/packs"));
}

}  // namespace
}  // namespace gpucryptfs
