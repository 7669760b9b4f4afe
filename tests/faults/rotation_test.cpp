// Changes of keys beside real mounts, and those and upgrades under power cuts.
#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "tests/faults/store_fixture.hpp"
#include "tests/faults/workload.hpp"

namespace gpucryptfs {
namespace {

class RotationOnDisk : public StoreFixture {
 protected:
  static constexpr int kFiles = 20;

  [[nodiscard]] Words rotation() const { return unlocking({program_path(), "key", "rotate", vault_}); }

  void write_files() {
    for (int i = 0; i < kFiles; ++i) {
      write_file(plain_ / std::to_string(i), seeded_bytes(5000, i));
      const std::array times{timespec{i, 0}, timespec{i, 0}};
      check_os(utimensat(AT_FDCWD, (plain_ / std::to_string(i)).c_str(), times.data(), 0), "utimensat");
    }
    unmount();
  }

  void expect_files_after_power_cut() {
    ext4_->cut_power();
    ext4_->restart();
    mount({"-o", "strict"});
    for (int i = 0; i < kFiles; ++i) {
      EXPECT_TRUE(read_file(plain_ / std::to_string(i)) == seeded_bytes(5000, i)) << i;
      EXPECT_EQ(attributes_of(plain_ / std::to_string(i)).st_mtime, i);
    }
    unmount();
  }
};

TEST_F(RotationOnDisk, APowerCutAtAnyStageLosesNothing) {
  if (run({"sh", "-c", "strace -o /dev/null true"}).status != 0) GTEST_SKIP() << "strace is missing, or may not trace";
  write_files();
  for (const auto& [call, count] : {std::pair{"/^renameat", 2}, {"utimensat", kFiles / 2}, {"/^renameat", 2}}) {
    SCOPED_TRACE(fmt::format("{} number {}", call, count));
    Words killed{"strace", kNoLeakCheck, "-fo/dev/null", fmt::format("-etrace={}", call),
                 fmt::format("-einject={}:signal=KILL:when={}", call, count)};
    std::ranges::copy(rotation(), std::back_inserter(killed));
    EXPECT_NE(run(killed).status, 0);
    // Some headers reach the disk, and others do not.
    for (int i = 0; const auto& entry : std::filesystem::directory_iterator(vault_ / "tree")) {
      if (++i % 2 == 0) check_os(fsync(open_file(entry, O_RDONLY).get()), "fsync");
    }
    expect_files_after_power_cut();
  }
  for (int round = 0; round < 2; ++round) {  // It finishes, and then runs whole.
    EXPECT_EQ(run(rotation()).status, 0);
    expect_files_after_power_cut();
  }
}

class UpgradeOnDisk : public StoreFixture {
 protected:
  // Runs a script in the test's directory. `$1` is the vault, and `g` is the program with the password.
  [[nodiscard]] Finished shell(const std::string& script) const {
    return run({"sh", "-ec",
                R"(cd "$2"; export XDG_STATE_HOME="$2/state"; g() { "$0" "$@" --passfile old; }; )" + script,
                program_path(), vault_, directory_.path()});
  }
  void succeed(const std::string& script) const {
    const Finished finished = shell(script);
    EXPECT_EQ(finished.status, 0) << script << "\n" << finished.output << finished.errors;
  }

  // Returns false if the upgrade had ended before that call.
  bool cut_power_at(const char* call, int count) const {
    SCOPED_TRACE(fmt::format("{} number {}", call, count));
    succeed(R"(rm -rf state "$1"/*; cp -a vault/. "$1"; sync -f "$1")");
    const int status = shell(fmt::format(R"(strace {0} -fo /dev/null -e trace={1} -e inject={1}:signal=KILL:when={2} \
                                            "$0" upgrade "$1" --passfile old || exit)",
                                         kNoLeakCheck, call, count))
                           .status;
    EXPECT_TRUE(status == 0 || status == 128 + SIGKILL) << status;
    // A commit of the journal saves every name, and no data that was not synced. A finished upgrade gets none.
    if (status != 0) check_os(fsync(open_file(vault_ / "another file", O_WRONLY | O_CREAT).get()), "fsync");
    ext4_->cut_power();
    ext4_->restart();
    const std::string compare = fmt::format("{} | cmp - before; ", kDescribe);
    succeed(compare + (status == 0 ? "" : R"(g upgrade "$1"; )" + compare) +
            R"("$0" info "$1" --json | tr -d ' ' | grep '"upgrade_unfinished":false'; g fsck "$1")");
    return status != 0;
  }

  static constexpr const char* kDescribe =
      R"(rm -rf out; g export "$1" / out; )"
      R"({ find out -printf '%p %y %m %l\n'; find out -type f -exec cksum {} +; } | sort)";
};

TEST_F(UpgradeOnDisk, APowerCutAtAnyStageLosesNothing) {
  if (run({"sh", "-c", "strace -o /dev/null true"}).status != 0) GTEST_SKIP() << "strace is missing, or may not trace";
  unmount();
  // It has a file with holes, and one that a crash has interrupted.
  succeed(fmt::format(R"(tar --xattrs -xpf '{}/v1_left_marker.tar.gz'; (umask 077; echo 'fixture, café' >old)
                         set -- vault; {} >before)",
                      FIXTURES_DIRECTORY, kDescribe));
  for (const auto& [call, step] : {std::pair{"/^renameat", 1}, {"/sync", fault_rounds(1) > 1 ? 1 : 4}}) {
    int count = 1;
    while (!HasFailure() && cut_power_at(call, count)) count += step;
    EXPECT_GT(count, 1) << call;
  }
}

TEST_F(UpgradeOnDisk, AReadOnlyMountFollowsTheUpgradeAndAChangeOfItsPassword) {
  unmount();
  succeed(fmt::format(R"(tar --xattrs -xpf '{}/v1_left_marker.tar.gz'; rm -rf "$1"/*; cp -a vault/. "$1"
                         (umask 077; echo 'fixture, café' >old); cat old >password)",
                      FIXTURES_DIRECTORY));
  mount({"-o", "ro"});
  succeed(R"(g cat "$1" grown >grown; g import "$1" old upgraded; g key passwd "$1" --new-passfile old --drop-old-slots
             g import "$1" old changed)");
  EXPECT_TRUE(read_file(plain_ / "grown") == read_file(directory_ / "grown"));
  for (const char* name : {"upgraded", "changed"}) EXPECT_EQ(read_text(plain_ / name), "fixture, café\n") << name;
}

TEST_F(MountedFixture, RotationRefusesAMountedVault) {
  const Bytes config = read_file(vault_ / "gpucryptfs.conf");
  for (int round = 0; round < 2; ++round) {
    const Finished refused = run_gpucryptfs(unlocking({"key", "rotate", vault_}));
    EXPECT_EQ(refused.status, 1);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "is mounted at", refused.errors);
    if (round == 0) remount({"-o", "ro"});
  }
  EXPECT_TRUE(read_file(vault_ / "gpucryptfs.conf") == config);
}

TEST_F(MountedFixture, AMountWritesOnThroughChangesOfItsOwnPasswordAndOfOthers) {
  const Path old_config = directory_ / "old config";
  const Descriptor log = open_file(plain_ / "log", O_RDWR | O_CREAT);
  const Bytes line = seeded_bytes(1000, 1);
  Bytes written;
  {
    const std::jthread writer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
        ASSERT_NO_THROW(write_at(log, written.size(), line));
        written.insert(written.end(), line.begin(), line.end());
      }
    });
    // The same password in a new slot has new keys.
    for (Words change :
         {Words{"key", "passwd", vault_, "--new-passfile", password_file_}, Words{"key", "remove", vault_, "1"}}) {
      write_file(old_config, read_file(vault_ / "gpucryptfs.conf"));
      change.insert(change.end(), {"--passfile", password_file_});
      const Finished changed = run_gpucryptfs(change);
      EXPECT_EQ(changed.status, 0) << changed.errors;
      write_file(plain_ / change[1], line);
    }
  }
  check_os(fsync(log.get()), "fsync");
  EXPECT_TRUE(run_gpucryptfs(unlocking({"cat", vault_, "log"})).output == text_of(written));

  const Path stolen = directory_ / "stolen";
  ASSERT_EQ(run({"sh", "-c", R"(cp -a "$0" "$1" && rm "$1"/keys-* "$1"/*.spare && cp "$2" "$1"/gpucryptfs.conf)",
                 vault_, stolen, old_config})
                .status,
            0);
  EXPECT_EQ(run_gpucryptfs(unlocking({"ls", stolen})).output, "log\npasswd\n");
}

}  // namespace
}  // namespace gpucryptfs
