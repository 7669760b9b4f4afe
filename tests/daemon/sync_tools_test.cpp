// What sync tools do to a vault, while it is mounted and while it is not.
#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

class SyncToolsTest : public MountedFixture {
 protected:
  // The stored file that a copy of the vault on another machine would have for this name and text.
  Path incoming(const std::string& name, std::string_view text) {
    const Path elsewhere = directory_ / "elsewhere";
    fs::remove_all(elsewhere);
    fs::create_directory(elsewhere);
    fs::copy_file(vault_ / "gpucryptfs.conf", elsewhere / "gpucryptfs.conf");
    write_file(directory_ / name, bytes_of(text));
    EXPECT_EQ(run_gpucryptfs(unlocking({"import", elsewhere, directory_ / name})).status, 0);
    return *fs::directory_iterator(elsewhere / "tree");
  }

  void append(const char* name, std::string_view text) {
    write_fully(open_file(plain_ / name, O_WRONLY | O_APPEND).get(), bytes_of(text), name);
  }
};

TEST_F(SyncToolsTest, AFileThatIsReplacedWhileOpenIsNotWrittenThroughItsName) {
  write_file(plain_ / "file", bytes_of("old"));
  const Descriptor held = open_file(plain_ / "file", O_RDWR);
  const Path stored = stored_path_of(plain_ / "file");
  fs::rename(incoming("file", "newer"), stored);
  append("file", " still");
  EXPECT_EQ(text_of(read_at(held, 0, 100)), "old");
  EXPECT_EQ(run_gpucryptfs(unlocking({"cat", vault_, "file"})).output, "newer still");
}

TEST_F(SyncToolsTest, AHardLinkIsNotReachedThroughANameThatHasChangedHands) {
  for (const std::string name : {"older", "newer"}) {
    const Path other = plain_ / (name + "'s other name");
    write_file(plain_ / name, bytes_of("linked"));
    const Path stored = stored_path_of(plain_ / name);
    fs::create_hard_link(plain_ / name, other);
    if (name == "newer") {
      fs::remove(plain_ / name);
      fs::create_hard_link(other, plain_ / name);
    }
    fs::rename(incoming(name, "precious"), stored);
    write_file(other, bytes_of("emptied"));
    remount();
    EXPECT_EQ(read_text(other), "emptied");
    EXPECT_EQ(read_text(plain_ / name), "precious");
  }
}

TEST_F(SyncToolsTest, ANewSizeCountsAtTheNextOpen) {
  write_file(plain_ / "file", bytes_of("old"));
  remount();
  const Path stored = stored_path_of(plain_ / "file");
  fs::rename(incoming("file", "by rename"), stored);
  EXPECT_EQ(read_text(plain_ / "file"), "by rename");

  remount();  // The daemon hears of a close only after it has returned.
  ASSERT_EQ(attributes_of(plain_ / "file").st_size, 9);
  write_file(stored, read_file(incoming("file", "changed in place")));
  append("file", " too");
  EXPECT_EQ(read_text(plain_ / "file"), "changed in place too");
}

TEST_F(SyncToolsTest, ConflictCopiesShowAndRead) {
  write_file(plain_ / "file", bytes_of("text"));
  const Path stored = stored_path_of(plain_ / "file");
  for (const std::string suffix : {" (conflicted copy)", ".sync-conflict-1"}) {
    fs::copy_file(stored, stored.native() + suffix);
    EXPECT_EQ(read_text(plain_ / ("file" + suffix)), "text");
  }
  EXPECT_EQ(names_in(plain_), (Names{"file", "file (conflicted copy)", "file.sync-conflict-1"}));
}

TEST_F(SyncToolsTest, TwoCopiesOfAVaultMergeWithCp) {
  const Path other = directory_ / "other";
  unmount();
  ASSERT_EQ(run({"cp", "-a", vault_, other}).status, 0);
  for (const char* name : {"left", "right"}) {
    mount();
    fs::create_directory(plain_ / "d");
    write_file(plain_ / "d" / name, bytes_of(name));
    unmount();
    ASSERT_EQ(errno_of(renameat2(AT_FDCWD, vault_.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE)), 0);
  }
  ASSERT_EQ(run({"cp", "-a", other / ".", vault_}).status, 0);
  mount();
  EXPECT_EQ(names_in(plain_ / "d"), (Names{"left", "right"}));
  EXPECT_EQ(read_text(plain_ / "d/left") + read_text(plain_ / "d/right"), "leftright");
}

TEST_F(SyncToolsTest, LitterBreaksNeitherListingNorRemoval) {
  fs::create_directory(plain_ / "d");
  for (const Path& place : {stored_path_of(plain_ / "d"), vault_, vault_ / "tree", vault_ / "markers"}) {
    fs::create_directory(place / ".stfolder");
    fs::create_directory(place / "lost+found");
    write_file(place / ".DS_Store", bytes_of("cache"));
  }
  remount();
  EXPECT_EQ(names_in(plain_), Names{"d"});
  EXPECT_EQ(names_in(plain_ / "d"), Names{});
  EXPECT_EQ(errno_of(rmdir((plain_ / "d").c_str())), 0);
  EXPECT_EQ(status().left_markers, 0);
}

}  // namespace
}  // namespace gpucryptfs
