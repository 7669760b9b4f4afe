// A new file's long name is not synced until a sync promises something of it.
#include <fmt/format.h>

#include <csignal>

#include "daemon/process/unmount.hpp"
#include "tests/faults/store_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class LongNamesTest : public StoreFixture {
 protected:
  [[nodiscard]] Path long_name(std::string_view start) const { return plain_ / fmt::format("{:-<64}", start); }
  static void sync(const Path& path) { check_os(fsync(open_file(path, O_RDONLY).get()), "fsync"); }

  // Runs `work` on a new mount, and returns what kind of thing each of the daemon's fsync calls was on.
  std::string syncs_during(const std::function<void()>& work) {
    unmount();
    const Path trace = directory_ / "trace";
    launcher_ = {"strace", "-f", "-qq", "-y", "--trace=fsync", "-o", trace, kNoLeakCheck};
    const std::unique_ptr<Program> daemon = mount_in_foreground();
    launcher_.clear();
    work();
    unmount();
    daemon->expect_success(std::chrono::minutes(1));
    std::string kinds;
    std::istringstream lines(read_text(trace));
    for (std::string line; std::getline(lines, line);) {
      if (line.find("/tree") == line.npos) continue;
      kinds += line.find("/side-") != line.npos ? "name " : (line.find("/tree>") != line.npos ? "directory " : "file ");
    }
    mount();
    return kinds;
  }
};

TEST_F(LongNamesTest, NewFilesCostNoSync) {
  EXPECT_EQ(syncs_during([&] {
              write_file(long_name("made"), bytes_of("1"));
              write_file(long_name("incomplete"), bytes_of("2"));
              fs::rename(long_name("incomplete"), long_name("renamed"));
              write_file(plain_ / "temporary", bytes_of("3"));
              fs::create_hard_link(plain_ / "temporary", long_name("linked"));
            }),
            "");
  EXPECT_EQ(names_in(plain_).size(), 4);
}

// Some file servers refuse to write to a file that was made read-only.
TEST_F(LongNamesTest, SideFilesAreMadeWritable) {
  fs::create_symlink(std::string(3000, 't'), long_name("link"));
  int count = 0;
  for (const auto& entry : fs::recursive_directory_iterator(vault_)) {
    if (!entry.path().filename().native().starts_with("side-")) continue;
    EXPECT_NE(attributes_of(entry).st_mode & S_IWUSR, 0);
    ++count;
  }
  EXPECT_EQ(count, 2);
}

TEST_F(LongNamesTest, ASyncOfTheFileOrItsDirectoryCoversTheNameOnce) {
  for (const Path& synced : {long_name("file"), plain_}) {
    const std::string own = synced == plain_ ? "directory " : "file ";
    EXPECT_EQ(syncs_during([&] {
                write_file(long_name("file"), bytes_of("1"));
                sync(synced);
                sync(synced);
                fs::remove(long_name("file"));
              }),
              fmt::format("name directory {0}{0}", own));
  }
}

TEST_F(LongNamesTest, AFileThatMayBeOnTheDiskNeverGetsAnUnsyncedName) {
  for (const char* name : {"old", "another old"}) write_file(plain_ / name, bytes_of("1"));
  EXPECT_EQ(syncs_during([&] { fs::rename(plain_ / "old", long_name("first")); }), "name directory ");
  EXPECT_EQ(syncs_during([&] {
              write_file(long_name("replaced"), {});
              fs::rename(plain_ / "another old", long_name("replaced"));
            }),
            "name directory ");
  EXPECT_EQ(syncs_during([&] {
              write_file(plain_ / "new", bytes_of("2"));
              sync(plain_ / "new");
              fs::rename(plain_ / "new", long_name("second"));
            }),
            "file name directory ");
}

TEST_F(LongNamesTest, SyncedFilesAreListedAfterAPowerCut) {
  unmount();
  const std::unique_ptr<Program> daemon = mount_in_foreground();
  std::set<std::string> synced;
  for (int i = 0; i < 20; ++i) {
    const Path path = long_name(std::to_string(i));
    write_file(i % 2 == 0 ? path : plain_ / "temporary", bytes_of(path.filename().native()));
    if (i % 2 != 0) fs::rename(plain_ / "temporary", path);
    if (i % 3 == 0) continue;
    sync(path);
    synced.insert(path.filename());
  }
  ext4_->cut_power();
  kill(daemon->id(), SIGKILL);
  daemon->wait_for(std::chrono::minutes(1));
  detach_mount(plain_, Detach::lazily);
  ext4_->restart();

  mount();
  EXPECT_TRUE(std::ranges::includes(names_in(plain_), synced));
  for (const std::string& name : synced) EXPECT_EQ(read_text(plain_ / name), name);
  unmount();
  EXPECT_EQ(run_gpucryptfs(unlocking({"fsck", vault_, "--repair"})).status, 0);
}

TEST_F(LongNamesTest, RepairNamesANewFileThatLostItsNameButTakesAnOldOnesLossForDamage) {
  const auto empty_side_file_of = [](const Path& stored) {
    fs::resize_file(stored.parent_path() / ("side" + stored.filename().native().substr(4)), 0);
  };
  write_file(long_name("old"), bytes_of("old"));
  const Path old_file = stored_path_of(long_name("old"));
  unmount();
  const std::unique_ptr<Program> daemon = mount_in_foreground();
  write_file(long_name("new"), bytes_of("new"));
  const Path new_file = stored_path_of(long_name("new"));
  kill(daemon->id(), SIGKILL);
  daemon->wait_for(std::chrono::minutes(1));
  detach_mount(plain_, Detach::lazily);

  empty_side_file_of(new_file);
  const Finished check = run_gpucryptfs(unlocking({"fsck", vault_}));
  EXPECT_EQ(check.status, 0);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "its name was lost in a crash", check.output + check.errors);
  const Path copy = directory_ / "copy";
  fs::copy(vault_, copy, fs::copy_options::recursive);
  empty_side_file_of(copy / "tree" / old_file.filename());
  EXPECT_EQ(run_gpucryptfs(unlocking({"fsck", copy, "--repair"})).status, 4);

  EXPECT_EQ(run_gpucryptfs(unlocking({"fsck", vault_, "--repair"})).status, 0);
  mount({"-o", "strict"});
  EXPECT_EQ(status().left_markers, 0);
  ASSERT_EQ(names_in(plain_).size(), 2);
  EXPECT_EQ(read_text(plain_ / *names_in(plain_).rbegin()), "new");
  EXPECT_EQ(names_in(vault_ / "tree").size(), 4);  // Two files, the old one's side file and the new one's voucher.
}

}  // namespace
}  // namespace gpucryptfs
