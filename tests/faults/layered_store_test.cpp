// Vaults that lie behind a FUSE server, or span several filesystems.
#include <fmt/format.h>
#include <sys/xattr.h>

#include <csignal>

#include "tests/daemon/odd_store_mount.hpp"
#include "tests/faults/store_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

// The vault is on an ext4 image, which the program reaches through odd_store.
class FuseStoreTest : public VaultFixture {
 protected:
  void SetUp() override {
    if (!can_mount_images()) GTEST_SKIP() << "this takes the right to mount, a loop device and mkfs.ext4";
    VaultFixture::SetUp();
    if (IsSkipped()) return;
    fs::create_directory(backing_);
    ext4_.emplace(backing_, 16 * kMiB);
    fs::copy(vault_, backing_, fs::copy_options::recursive);
    ext4_->restart();
    store_.emplace(backing_, vault_);
  }

  // Afterwards the vault must be sound, with no marker to excuse anything.
  void cut_power_and_mount() {
    ext4_->cut_power();
    store_.reset();
    ext4_->restart();
    store_.emplace(backing_, vault_);
    const Finished check = run_gpucryptfs(unlocking({"fsck", vault_}));
    EXPECT_EQ(check.status, 0) << check.output << check.errors;
    mount();
    EXPECT_EQ(status().left_markers, 0);
  }

  const Path backing_ = directory_ / "backing";
  const Bytes contents_ = seeded_bytes(100'000, 1);
  std::optional<Ext4Image> ext4_;
  std::optional<OddStoreMount> store_;
};

TEST_F(FuseStoreTest, AnImportOutlastsAPowerCut) {
  const Path source = directory_ / "source";
  fs::create_directories(source / "inner");
  for (const char* name : {"a", "inner/b"}) write_file(source / name, contents_);
  ASSERT_EQ(run_gpucryptfs(unlocking({"import", vault_, source})).status, 0);
  cut_power_and_mount();
  for (const char* name : {"a", "inner/b"}) EXPECT_TRUE(read_file(plain_ / "source" / name) == contents_);
}

TEST_F(FuseStoreTest, AnUnmountOutlastsAPowerCut) {
  mount();
  write_file(plain_ / "overwritten", Bytes(contents_.size()));
  launcher_ = {"prlimit", "--nofile=128"};  // Makes several batches of the files.
  remount();
  {
    const Descriptor open_for_long = open_file(plain_ / "overwritten", O_WRONLY);
    for (int i = 0; i < 30; ++i) write_file(plain_ / std::to_string(i), contents_);
    write_at(open_for_long, 0, contents_);
  }
  write_file(plain_ / "temporary", contents_);
  fs::rename(plain_ / "temporary", plain_ / "renamed");
  write_file(plain_ / "temporary", contents_);
  fs::create_hard_link(plain_ / "temporary", plain_ / "linked");
  fs::remove(plain_ / "temporary");
  unmount();
  cut_power_and_mount();
  EXPECT_EQ(names_in(plain_).size(), 33);
  for (const std::string& name : names_in(plain_)) EXPECT_TRUE(read_file(plain_ / name) == contents_) << name;
}

TEST_F(FuseStoreTest, ARepairSyncsWhatAKilledWriterLeftBeforeItRemovesTheMarker) {
  const auto daemon = mount_in_foreground();
  write_file(plain_ / "file", contents_);
  kill(daemon->id(), SIGKILL);
  daemon->wait_for(std::chrono::minutes(1));
  unmount();
  ASSERT_EQ(run_gpucryptfs(unlocking({"fsck", vault_, "--repair"})).status, 0);
  cut_power_and_mount();
  EXPECT_TRUE(read_file(plain_ / "file") == contents_);
}

TEST_F(FuseStoreTest, AFullDiskLosesNoAcknowledgedWriteWhereNothingCanBeReserved) {
  store_.emplace(backing_, vault_, Words{"no_fallocate", "no_holes", "no_syncs"});
  fill_up_with(backing_ / "filler");
  fs::resize_file(backing_ / "filler", fs::file_size(backing_ / "filler") - 64 * kKiB);
  mount();
  Descriptor file = open_file(plain_ / "file", O_WRONLY | O_CREAT);
  size_t acknowledged = 0;
  for (ssize_t done = 0; done >= 0; done = write(file.get(), &contents_[acknowledged], 1000)) acknowledged += done;
  EXPECT_EQ(errno, ENOSPC);
  EXPECT_GT(acknowledged, 10'000);
  file = {};
  remount();
  EXPECT_TRUE(read_text(plain_ / "file").starts_with(text_of(ByteView(contents_).first(acknowledged))));
}

using ClosingTest = StoreFixture;

TEST_F(ClosingTest, ChangesOfNamesAndModesAloneOutlastAPowerCut) {
  write_file(plain_ / "old", bytes_of("text"));
  const std::vector<std::function<void()>> changes{[&] { fs::rename(plain_ / "old", plain_ / "new"); },
                                                   [&] { fs::permissions(plain_ / "new", fs::perms::owner_read); }};
  for (const auto& change : changes) {
    remount();
    change();
    unmount();
    ext4_->cut_power();
    ext4_->restart();
    mount();
  }
  EXPECT_EQ(fs::status(plain_ / "new").permissions(), fs::perms::owner_read);
}

using SpanningVaultTest = StoreFixture;

TEST_F(SpanningVaultTest, FilesOnOtherFilesystemsHaveNumbersOfTheirOwn) {
  std::vector<Path> stored;
  for (const char* name : {"x", "y"}) {
    fs::create_directory(plain_ / name);
    stored.push_back(stored_path_of(plain_ / name));
  }
  unmount();
  const Tmpfs first(stored[0], kMiB);
  const Tmpfs second(stored[1], kMiB);
  mount();
  for (const char* name : {"x/file", "y/file"}) write_file(plain_ / name, bytes_of(name));
  fs::create_hard_link(plain_ / "x/file", plain_ / "x/link");
  remount();
  std::set<ino_t> numbers;
  for (const char* name : {".", "x", "y", "x/file", "y/file"}) numbers.insert(attributes_of(plain_ / name).st_ino);
  EXPECT_EQ(numbers.size(), 5);
  EXPECT_TRUE(fs::equivalent(plain_ / "x/file", plain_ / "x/link"));
  unmount();
}

TEST_F(SpanningVaultTest, AnUnmountSyncsTheOtherFilesystemsToo) {
  fs::create_directory(plain_ / "other");
  const Path stored = stored_path_of(plain_ / "other");
  unmount();
  const Ext4Image other(stored, 16 * kMiB);
  mount();
  write_file(plain_ / "other/file", bytes_of("text"));
  unmount();
  other.cut_power();
  other.restart();
  mount();
  EXPECT_EQ(read_text(plain_ / "other/file"), "text");
  unmount();
}

// tmpfs, like XFS, takes more attributes than can be listed.
class ManyAttributesTest : public StoreFixture {
 protected:
  [[nodiscard]] StoreKind store_kind() const override { return StoreKind::tmpfs; }
};

TEST_F(ManyAttributesTest, AllThatAreTakenCanBeListed) {
  if (setxattr(vault_.c_str(), "user.probe", "", 0, 0) < 0) GTEST_SKIP() << "tmpfs takes no user attributes here";
  // The stored names are too many in the first case, and the plain ones in the second.
  for (const size_t length : {12, 250}) {
    const Path path = plain_ / std::to_string(length);
    write_file(path, {});
    const auto name_of = [&](size_t index) { return fmt::format("user.{:0{}}", index, length - 5); };
    const auto set = [&](size_t index) { return errno_of(setxattr(path.c_str(), name_of(index).c_str(), "v", 1, 0)); };
    size_t count = 0;
    while (count < 2000 && set(count) == 0) ++count;
    EXPECT_GT(count, 250);
    EXPECT_EQ(set(count), ENOSPC);
    std::string list(64 * kKiB, '\0');
    EXPECT_EQ(listxattr(path.c_str(), list.data(), list.size()), count * (length + 1));
    EXPECT_EQ(set(0), 0);
    EXPECT_EQ(removexattr(path.c_str(), name_of(0).c_str()), 0);
    EXPECT_EQ(set(count), 0);
  }
  EXPECT_EQ(run_gpucryptfs(unlocking({"fsck", vault_})).status, 0);
}

}  // namespace
}  // namespace gpucryptfs
