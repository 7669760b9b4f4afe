// Vaults on stores that lack what a local filesystem has.
#include <sys/xattr.h>

#include <csignal>

#include "tests/daemon/mount_fixture.hpp"
#include "tests/daemon/random_operations.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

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
    if (store_) stop_store();
  }

  void start_store(Words command) {
    command.insert(command.begin(),
                   {fs::read_symlink("/proc/self/exe").replace_filename("odd_store"), backing_, vault_});
    store_ = std::make_unique<Program>(command);
    const auto is_ready = [&] { return attributes_of(vault_).st_dev != attributes_of(backing_).st_dev; };
    eventually([&] { return is_ready() || store_->wait_for({}); });
    if (!is_ready()) throw Error("the store did not start: " + store_->errors().text());
  }

  void stop_store() {
    // A signal that comes just before it waits for a request goes unnoticed.
    EXPECT_TRUE(eventually([&] { return kill(store_->id(), SIGTERM) == 0 && store_->wait_for(100ms); }));
    store_.reset();
  }

  // Unmounts, and returns all that the daemon has logged.
  std::string log_of(Program& daemon) {
    unmount();
    EXPECT_EQ(daemon.wait_for(100s), 0);
    return daemon.errors().text();
  }

  const Path backing_ = directory_ / "backing";
  std::unique_ptr<Program> store_;
};

class OddStoreTest : public OddStoreFixture, public testing::WithParamInterface<Words> {
 protected:
  [[nodiscard]] Words quirks() const override { return GetParam(); }
  static bool has(const char* quirk) { return std::ranges::count(GetParam(), quirk) > 0; }
};

TEST_P(OddStoreTest, AgreesWithAPlainDirectoryAndWarnsAtMostOnce) {
  const Path model = directory_ / "model";
  fs::create_directory(model);
  RandomOperations operations(model, plain_, GetParam().front().size() + GTEST_FLAG_GET(random_seed),
                              {.xattrs = !has("no_xattrs"), .special_files = false});
  const auto daemon = mount_in_foreground();
  ASSERT_NO_FATAL_FAILURE(operations.run(500));
  if (has("no_xattrs")) {
    EXPECT_EQ(errno_of(setxattr(plain_.c_str(), "user.a", "", 0, 0)), EOPNOTSUPP);
  }
  const std::string log = log_of(*daemon);
  EXPECT_EQ(std::ranges::count(log, '\n'), has("no_locks") ? 1 : 0) << log;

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
  stop_store();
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
  stop_store();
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

}  // namespace
}  // namespace gpucryptfs
