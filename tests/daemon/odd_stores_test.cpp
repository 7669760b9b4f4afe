// Vaults on stores that lack what a local filesystem has.
#include <sys/xattr.h>

#include <csignal>

#include "daemon/fuse/shown_numbers.hpp"
#include "tests/daemon/odd_store_mount.hpp"
#include "tests/daemon/random_operations.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using namespace std::literals;

// The vault's directory is a mount of the program odd_store.
class OddStoreFixture : public VaultFixture {
 protected:
  [[nodiscard]] virtual Words quirks() const { return {}; }

  void SetUp() override {
    if (access("/dev/fuse", R_OK | W_OK) != 0) GTEST_SKIP() << "FUSE is not available";
    for (const Path& path : {backing_, vault_}) fs::create_directory(path);
    start_store(quirks());
    VaultFixture::SetUp();
  }

  void TearDown() override {
    VaultFixture::TearDown();
    store_.reset();
  }

  // Syncs would only slow these tests down.
  void start_store(Words quirks) {
    quirks.emplace_back("no_syncs");
    store_.emplace(backing_, vault_, quirks);
  }

  // Unmounts, and returns all that the daemon has logged.
  std::string log_of(Program& daemon) {
    unmount();
    EXPECT_EQ(daemon.wait_for(100s), 0);
    return daemon.errors().text();
  }

  const Path backing_ = directory_ / "backing";
  std::optional<OddStoreMount> store_;
};

class OddStoreTest : public OddStoreFixture, public testing::WithParamInterface<Words> {
 protected:
  [[nodiscard]] Words quirks() const override { return GetParam(); }
  static bool has(const char* quirk) { return std::ranges::count(GetParam(), quirk) > 0; }
};

TEST_P(OddStoreTest, AgreesWithAPlainDirectoryAndLogsNothing) {
  const Path model = directory_ / "model";
  fs::create_directory(model);
  RandomOperations operations(model, plain_, GetParam().front().size() + GTEST_FLAG_GET(random_seed),
                              {.xattrs = !has("no_xattrs"), .special_files = false});
  const auto daemon = mount_in_foreground();
  ASSERT_NO_FATAL_FAILURE(operations.run(500));
  if (has("no_xattrs")) {
    EXPECT_EQ(errno_of(setxattr(plain_.c_str(), "user.a", "", 0, 0)), EOPNOTSUPP);
  }
  EXPECT_EQ(log_of(*daemon), "");

  mount({"-o", "strict"});
  operations.expect_agreement();
  EXPECT_EQ(status().left_markers, 0);
  for (const std::string& name : names_in(plain_)) fs::remove_all(plain_ / name);
  EXPECT_TRUE(names_in(plain_).empty());
}

INSTANTIATE_TEST_SUITE_P(, OddStoreTest,
                         testing::Values(Words{"fold_case"}, Words{"short_names"}, Words{"repeated_inodes"},
                                         Words{"no_fallocate"}, Words{"no_holes"}, Words{"no_locks"},
                                         Words{"no_xattrs"},
                                         Words{"fold_case", "short_names", "repeated_inodes", "no_fallocate",
                                               "no_holes", "no_locks", "no_xattrs"}),
                         [](const auto& quirks) { return quirks.param.size() == 1 ? quirks.param[0] : "all"; });

TEST_F(OddStoreFixture, AReadOnlyStoreGivesAReadOnlyMountAndOneWarning) {
  mount();
  write_file(plain_ / "file", bytes_of("text"));
  unmount();
  start_store({"read_only", "no_locks"});
  const auto daemon = mount_in_foreground();
  EXPECT_TRUE(status().read_only);
  EXPECT_EQ(read_text(plain_ / "file"), "text");
  EXPECT_EQ(errno_of(mkdir((plain_ / "new").c_str(), 0755)), EROFS);
  const std::string log = log_of(*daemon);
  EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
  EXPECT_NE(log.find("read-only"), std::string::npos) << log;
}

// Programs take equal numbers for one file: cp refuses to copy, diff finds no difference, and find sees a loop.
TEST_F(OddStoreFixture, RepeatedInodeNumbersDoNotShowThrough) {
  start_store({"repeated_inodes"});
  mount();
  fs::create_directories(plain_ / "d/e");
  write_file(plain_ / "d/a", bytes_of("a"));
  write_file(plain_ / "d/b", bytes_of("b"));
  fs::create_hard_link(plain_ / "d/a", plain_ / "link");
  remount();
  std::set<ino_t> numbers;
  for (const char* name : {".", "d", "d/e", "d/a", "d/b"}) numbers.insert(attributes_of(plain_ / name).st_ino);
  EXPECT_EQ(numbers.size(), 5);
  EXPECT_TRUE(fs::equivalent(plain_ / "d/a", plain_ / "link"));
  const Finished copy = run({"cp", "-a", plain_ / "d", plain_ / "copy"});
  EXPECT_EQ(copy.status, 0) << copy.errors;
  EXPECT_EQ(read_text(plain_ / "copy/a") + read_text(plain_ / "copy/b"), "ab");
}

TEST(ShownNumbersTest, AHardLinksNumberIsNotGivenAwayOnceTheKernelForgetsIt) {
  Attributes status{};
  status.st_ino = 7;
  status.st_nlink = 2;
  status.st_mode = S_IFREG;
  const auto entry = [&](uint64_t id) { return PlainEntry{std::make_shared<PlainNode>(id), status}; };
  ShownNumbers numbers(false);
  const PlainEntry first = entry(2);
  ASSERT_EQ(numbers.take(first), 7);
  const ino_t second = numbers.take(entry(3));
  numbers.release(7, first.node);
  EXPECT_EQ((std::set<ino_t>{7, second, numbers.take(entry(4))}).size(), 3);
  EXPECT_EQ(numbers.take(first), 7);
}

TEST_F(OddStoreFixture, ACallThatFailsLeavesNoEntry) {
  mount();
  write_file(plain_ / "old", bytes_of("old"));
  unmount();
  const std::set<std::string> stored = names_in(backing_ / "tree");
  for (const char* quirk : {"plain_nodes", "late_failures"}) {
    start_store({quirk});
    mount();
    for (const Path& path : {plain_ / "short", plain_ / std::string(200, 'l')}) {
      EXPECT_EQ(errno_of(mkfifo(path.c_str(), 0644)), quirk == "plain_nodes"sv ? EPERM : EIO);
      if (quirk == "plain_nodes"sv) continue;
      EXPECT_EQ(errno_of(mkdir(path.c_str(), 0755)), EIO);
      EXPECT_EQ(errno_of(symlink("target", path.c_str())), EIO);
      EXPECT_EQ(errno_of(link((plain_ / "old").c_str(), path.c_str())), EIO);
      EXPECT_EQ(errno_of(mknod(path.c_str(), S_IFREG | 0644, 0)), EIO);
      EXPECT_EQ(error_from([&] { write_file(path, {}); }).error_number(), EIO);
    }
    unmount();
    EXPECT_EQ(names_in(backing_ / "tree"), stored) << quirk;
  }
}

TEST_F(OddStoreFixture, ABackupKeepsFilesApartThatShowOneNumber) {
  const Path real = directory_ / "real";
  const Path source = directory_ / "source";
  for (const Path& path : {real, source}) fs::create_directory(path);
  for (const std::string name : {"a", "b"}) write_file(real / name, bytes_of(name));
  // Back to back, so that their times of change are most likely equal too.
  fs::create_hard_link(real / "a", real / "a again");
  fs::create_hard_link(real / "b", real / "b again");
  const OddStoreMount repeating(real, source, {"repeated_inodes"});
  ASSERT_EQ(run_gpucryptfs(unlocking({"backup", vault_, source, "--no-cache"})).status, 0);
  ASSERT_EQ(run_gpucryptfs(unlocking({"restore", vault_, "latest", directory_ / "out"})).status, 0);
  EXPECT_EQ(run({"diff", "-r", real, directory_ / "out/source"}).status, 0);
  EXPECT_TRUE(fs::equivalent(directory_ / "out/source/b", directory_ / "out/source/b again"));
}

class SecondWriterTest : public OddStoreTest {
 protected:
  [[nodiscard]] Finished import_into(const Path& vault, const std::string& name) const {
    return run_gpucryptfs(unlocking({"import", vault, password_file_, name}));
  }
  [[nodiscard]] Words claims() const {
    Words found;
    std::ranges::copy_if(names_in(backing_), std::back_inserter(found), [](const std::string& name) {
      return name.starts_with("writer-") || name.starts_with("WRITER-");
    });
    return found;
  }
};

TEST_P(SecondWriterTest, IsRefusedOnAnyMountOfTheStoreUntilTheFirstHasEnded) {
  const Path other_view = directory_ / "other view";
  fs::create_directory(other_view);
  const OddStoreMount other(backing_, other_view, quirks());
  const auto daemon = mount_in_foreground();
  for (const Path& vault : {vault_, other_view}) {
    const Finished refused = import_into(vault, "early");
    EXPECT_EQ(refused.status, 1);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, vault == vault_ ? "is mounted at" : "another process", refused.errors);
    EXPECT_EQ(run_gpucryptfs(unlocking({"ls", vault})).status, 0);
  }
  EXPECT_EQ(claims().size(), 1);

  kill(daemon->id(), SIGKILL);
  daemon->wait_for(100s);
  unmount();
  EXPECT_EQ(import_into(other_view, "late").status, 0);
  EXPECT_EQ(claims(), Words{});
  mount();
  EXPECT_EQ(names_in(plain_), std::set<std::string>{"late"});
}

TEST_P(SecondWriterTest, AnotherMachinesClaimStaysButOneFromBeforeARestartGoes) {
  mount();
  const std::string own = claims().at(0);
  unmount();
  constexpr size_t kMachineAt = 7;
  constexpr size_t kBootAt = 20;
  const std::string before_restart = std::string(own).replace(kBootAt, 12, 12, '0');
  const std::string foreign = std::string(before_restart).replace(kMachineAt, 12, 12, '0');

  fs::create_directory(backing_ / foreign);
  const Finished refused = import_into(vault_, "file");
  EXPECT_EQ(refused.status, 1);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, foreign, refused.errors);
  EXPECT_EQ(claims(), Words{foreign});

  fs::rename(backing_ / foreign, backing_ / before_restart);
  EXPECT_EQ(import_into(vault_, "file").status, 0);
  EXPECT_EQ(claims(), Words{});
}

// With no quirk, the kernel keeps a lock for each mount.
INSTANTIATE_TEST_SUITE_P(, SecondWriterTest, testing::Values(Words{}, Words{"no_locks", "fold_case", "short_names"}),
                         [](const auto& quirks) { return quirks.param.empty() ? "local_locks" : "no_locks"; });

}  // namespace
}  // namespace gpucryptfs
