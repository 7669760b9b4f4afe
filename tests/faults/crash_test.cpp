// SIGKILL and power cuts under writers, through real mounts.
#include <csignal>

#include "daemon/process/unmount.hpp"
#include "tests/faults/store_fixture.hpp"
#include "tests/faults/workload.hpp"

namespace gpucryptfs {
namespace {

constexpr int kKilled = 128 + SIGKILL;
constexpr std::chrono::seconds kTimeToDie{30};

// Recovery is the first change to each file that a crash interrupted, so every other fault comes very early.
uint64_t steps_before_fault(std::mt19937_64& generator, int round) { return generator() % (round % 2 == 0 ? 150 : 5); }

void expect_success(const Words& arguments) {
  const Finished finished = run_gpucryptfs(arguments);
  EXPECT_EQ(finished.status, 0) << finished.output << finished.errors;
}

TEST_P(MountTest, KillsAtRandomMomentsAndDuringRecoveryLoseNothingSynced) {
  std::mt19937_64 generator(1);
  Workload workload(plain_, generator());
  workload.expect_only_kills();
  unmount();
  for (int round = 0; round < fault_rounds(24) && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const auto before = std::chrono::steady_clock::now();
    const std::unique_ptr<Program> daemon = mount_in_foreground();
    const auto time_to_mount = std::chrono::steady_clock::now() - before;
    workload.check_and_adopt();
    workload.start();
    workload.start_moving();
    workload.let_run(steps_before_fault(generator, round));
    EXPECT_TRUE(workload.is_unharmed());
    kill(daemon->id(), SIGKILL);
    workload.wait_for_errors();
    ASSERT_EQ(daemon->wait_for(kTimeToDie), kKilled);
    detach_mount(plain_, Detach::lazily);

    if (round % 4 != 0) continue;
    {
      const Program to_kill(round % 8 == 0 ? mount_command({"-f"})
                                           : unlocking({program_path(), "fsck", vault_, "--repair"}));
      std::this_thread::sleep_for(time_to_mount * (50 + generator() % 100) / 100);
    }
    if (mounted()) detach_mount(plain_, Detach::lazily);
  }
  mount();
  EXPECT_TRUE(eventually([&] { return status().left_markers == 0; }));
  remount({"-o", "strict"});
  workload.check_and_adopt();
  workload.run_unharmed(100);
}

using KilledWriterTest = MountedFixture;

TEST_F(KilledWriterTest, AWriterIsUnharmedByTheKillsOfAnother) {
  const Path steady = directory_ / "steady";
  std::filesystem::create_directory(steady);
  expect_success(unlocking({"mount", vault_, steady}));
  std::mt19937_64 generator(3);
  for (const char* name : {"killed", "spared"}) std::filesystem::create_directory(plain_ / name);
  Workload killed(plain_ / "killed", generator());
  Workload spared(steady / "spared", generator());
  unmount();
  for (int round = 0; round < fault_rounds(8) && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    spared.start();
    spared.start_moving();
    const std::unique_ptr<Program> daemon = mount_in_foreground();
    killed.check_and_adopt();
    killed.start();
    killed.start_moving();
    killed.let_run(steps_before_fault(generator, round));
    EXPECT_TRUE(killed.is_unharmed());
    kill(daemon->id(), SIGKILL);
    killed.wait_for_errors();
    EXPECT_EQ(daemon->wait_for(kTimeToDie), kKilled);
    detach_mount(plain_, Detach::lazily);
    EXPECT_EQ(spared.stop(), std::vector<int>());
    spared.check_and_adopt();
  }
  expect_success({"unmount", steady});
  mount();
  EXPECT_TRUE(eventually([&] { return status().left_markers == 0; }));
  killed.check();
  unmount();
  expect_success(unlocking({"fsck", vault_}));
}

class PowerCutTest : public StoreFixture {
 protected:
  // Sends some stored pages to the disk and not others, and commits the journal, as the kernel may at any time.
  void write_back_at_random(std::mt19937_64& generator) const {
    std::error_code vanished;
    for (const auto& entry : std::filesystem::directory_iterator(vault_ / "tree", vanished)) {
      const Descriptor file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
      const auto pages = 1 + static_cast<uint64_t>(attributes_of(entry).st_size) / 4096;
      sync_file_range(file.get(), generator() % pages * 4096, (1 + generator() % pages) * 4096,
                      SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    }
    if (generator() % 2 == 0) return;
    const Descriptor other = open_file(vault_ / "another program's file", O_WRONLY | O_CREAT | O_APPEND);
    write_fully(other.get(), bytes_of("."), "a file");
    check_os(fsync(other.get()), "fsync");
  }
};

TEST_F(PowerCutTest, LosesNothingSynced) {
  std::mt19937_64 generator(2);
  Workload workload(plain_, generator());
  unmount();
  for (int round = 0; round < fault_rounds(40) && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const std::unique_ptr<Program> daemon = mount_in_foreground();
    workload.check_and_adopt();
    // Otherwise the old markers would excuse much that a first crash must get right by itself.
    if (round % 4 == 0) {
      EXPECT_TRUE(eventually([&] { return status().left_markers == 0; }));
    }
    workload.start();
    workload.start_moving();
    workload.let_run(steps_before_fault(generator, round));
    if (generator() % 4 != 0) write_back_at_random(generator);
    EXPECT_TRUE(workload.is_unharmed());
    workload.stop_trusting_syncs();
    ext4_->cut_power();
    kill(daemon->id(), SIGKILL);
    workload.wait_for_errors();
    ASSERT_EQ(daemon->wait_for(kTimeToDie), kKilled);
    detach_mount(plain_, Detach::lazily);
    ext4_->restart();
  }
  mount();
  workload.check_and_adopt();
  EXPECT_TRUE(eventually([&] { return status().left_markers == 0; }));
  unmount();
  expect_success(unlocking({"fsck", vault_}));
  mount({"-o", "strict"});
  EXPECT_EQ(status().left_markers, 0);
  workload.check();
  workload.run_unharmed(100);
}

// Also shows that the cut is real: without it, the second file would be whole.
TEST_F(PowerCutTest, KeepsAllThatUnmountClosedAndDropsWhatCameLater) {
  const Bytes contents = seeded_bytes(kMiB, 3);
  write_file(plain_ / "closed", contents);
  unmount();
  write_file(vault_ / "not synced", contents);
  ext4_->cut_power();
  ext4_->restart();
  mount({"-o", "strict"});
  EXPECT_TRUE(read_file(plain_ / "closed") == contents);
  EXPECT_EQ(status().left_markers, 0);
  EXPECT_TRUE(!std::filesystem::exists(vault_ / "not synced") || read_file(vault_ / "not synced") != contents);
}

TEST(FileHistoryTest, ObjectsToWhatThePromiseForbids) {
  FileHistory history({1, 2, 3});
  history.begin({Edit::Kind::write, 2, 2, {7, 8}});
  history.finish();
  for (const Bytes& allowed : {Bytes{1, 2, 3}, Bytes{1, 2, 7}, Bytes{1, 2, 3, 8}, Bytes{1, 2, 7, 0}}) {
    EXPECT_TRUE(history.explains(allowed));
  }
  for (const Bytes& wrong : {Bytes{1, 2}, Bytes{1, 0, 3}, Bytes{1, 2, 0}, Bytes{1, 2, 7, 9}, Bytes{1, 2, 7, 8, 0}}) {
    EXPECT_FALSE(history.explains(wrong));
  }
  history.acknowledge();
  EXPECT_TRUE(history.explains(Bytes{1, 2, 7, 8}));
  EXPECT_FALSE(history.explains(Bytes{1, 2, 3, 8}));
}

}  // namespace
}  // namespace gpucryptfs
