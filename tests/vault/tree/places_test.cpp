// Stored entries that are swapped, moved or put back, and the vouchers that tell a rename from that.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/xattr.h>

#include <map>
#include <thread>
#include "tests/support/test_data.hpp"
#include "tests/vault/tree/fixture.hpp"
#include "trees/partial_name.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class PlacesTest : public TreeTest {
 protected:
  void swap_stored(const std::string& one, const std::string& other) {
    ASSERT_EQ(renameat2(AT_FDCWD, stored(one).c_str(), AT_FDCWD, stored(other).c_str(), RENAME_EXCHANGE), 0);
    reopen();
  }

  static bool is_damage(const std::function<void()>& action) { return error_from(action).failure() == Failure::damage; }
  bool is_refused(const std::string& path) {
    return is_damage([&] { get(path); });
  }

  size_t voucher_count() {
    return std::ranges::count_if(
        fs::recursive_directory_iterator(vault_path / kTreeDirectory),
        [](const fs::directory_entry& entry) { return parse_voucher(entry.path().filename().native()).has_value(); });
  }
};

TEST_F(PlacesTest, SwappedFilesAreRefusedAndRenamingOrLinkingDoesNotClearThem) {
  make_directory("d");
  put("a", "alice");
  put("d/a", "bobby");
  swap_stored("a", "d/a");
  EXPECT_TRUE(is_refused("a"));
  EXPECT_TRUE(is_refused("d/a"));
  EXPECT_TRUE(is_damage([&] { tree().open(node("a"), Access::write); }));
  EXPECT_TRUE(is_damage([&] { tree().link(node("a"), tree().root(), "link"); }));
  move("a", "c");
  EXPECT_TRUE(is_refused("c"));
  tree().open(node("c"), Access::replace)->write(0, bytes_of("new"));
  reopen({});
  EXPECT_EQ(get("c"), "new");
}

TEST_F(PlacesTest, APlantedHardLinkIsRefusedWhicheverNameComesFirst) {
  put("a", "alice");
  put("b", "bobby");
  const fs::path planted = stored("a");
  fs::remove(planted);
  fs::create_hard_link(stored("b"), planted);
  for (const auto& order : {std::array{"a", "b"}, std::array{"b", "a"}}) {
    reopen({});
    std::map<std::string, NodePtr> nodes;
    for (const char* name : order) nodes[name] = node(name);
    EXPECT_TRUE(is_damage([&] { tree().open(nodes["a"], Access::read); }));
    EXPECT_EQ(text_in(tree().open(nodes["b"], Access::read)), "bobby");
  }
}

TEST_F(PlacesTest, SwappedDirectoriesAndSymlinksAreRefused) {
  for (const std::string name : {"a", "b"}) {
    make_directory(name);
    put(name + "/same", name);
    tree().make_symlink(tree().root(), "short-" + name, name);
    tree().make_symlink(tree().root(), "long-" + name, name + std::string(2000, 'x'));
  }
  for (const std::string start : {"", "short-", "long-"}) swap_stored(start + "a", start + "b");
  EXPECT_TRUE(is_refused("a/same"));
  EXPECT_TRUE(is_damage([&] { list("b"); }));
  for (const char* name : {"short-a", "long-b"})
    EXPECT_TRUE(is_damage([&] { tree().read_symlink(node(name)); })) << name;
}

TEST_F(PlacesTest, AnEntryThatIsMovedToAnotherDirectoryDoesNotShowThere) {
  make_directory("d");
  put("d/own", "own");
  put("moved", "secret");
  fs::rename(stored("moved"), stored("d") / stored("moved").filename());
  reopen();
  EXPECT_EQ(tree().list_all(node("d")).misplaced.size(), 1U);
  EXPECT_FALSE(tree().lookup(node("d"), "moved"));
  EXPECT_EQ(get("d/own"), "own");
}

TEST_F(PlacesTest, AnAttributeCountsOnlyOnItsOwnEntry) {
  put("a", "");
  put("b", "");
  make_directory("c");
  make_directory("d");
  const auto copy_attributes = [&](const std::string& from, const std::string& to) {
    for (const StoredXattr& xattr : stored_xattrs_of(tree().hold_open(node(from))->get(), false)) {
      ASSERT_EQ(setxattr(stored(to).c_str(), xattr.name.c_str(), xattr.value.data(), xattr.value.size(), 0), 0);
    }
  };
  for (const auto& [from, to] : {std::pair("a", "b"), {"c", "d"}, {"a", "."}, {".", "d"}}) {
    tree().set_xattr(node(from), "user.mark", bytes_of(from));
    copy_attributes(from, to);
    EXPECT_TRUE(is_damage([&, path = to] { tree().get_xattr(node(path), "user.mark"); })) << to;
    EXPECT_TRUE(tree().list_xattrs(node(to)).empty());
  }
  move("a", "e");
  move("c", "f");
  tree().truncate(node("e"), 0);
  reopen({});
  EXPECT_EQ(tree().get_xattr(node("e"), "user.mark"), Bytes{'a'});
  EXPECT_EQ(tree().get_xattr(node("f"), "user.mark"), Bytes{'c'});
}

TEST_F(PlacesTest, WhatIsWrittenAfterARenameCannotBePutUnderTheOldName) {
  put("old", "before");
  const fs::path old_place = stored("old");
  reopen();
  move("old", "new");
  EXPECT_EQ(voucher_count(), 1U);
  tree().open(node("new"), Access::write)->write(0, bytes_of("afterwards"));
  fs::copy_file(stored("new"), old_place);
  reopen();
  EXPECT_TRUE(is_refused("old"));
  EXPECT_EQ(get("new"), "afterwards");
}

TEST_F(PlacesTest, OpeningARenamedFileForWritingChangesNoStoredByte) {
  put("old", "text");
  reopen();
  move("old", "new");
  const Bytes before = read_file(stored("new"));
  {
    const FileHandle file = tree().open(node("new"), Access::write);
    move("new", "newer");
  }
  EXPECT_TRUE(read_file(stored("newer")) == before);
}

TEST_F(PlacesTest, WhatIsWrittenAfterTheRenameOfAnOpenFileCannotBePutUnderTheOldName) {
  put("old", "before");
  const fs::path old_place = stored("old");
  reopen();
  {
    const FileHandle file = tree().open(node("old"), Access::write);
    move("old", "new");
    file->write(0, bytes_of("afterwards"));
  }
  fs::copy_file(stored("new"), old_place);
  reopen();
  EXPECT_TRUE(is_refused("old"));
}

TEST_F(PlacesTest, AnAdditionToADirectoryThatWasRemovedElsewhereShows) {
  make_directory("old");
  put("old/file", "text");
  move("old", "new");
  const fs::path directory = stored("new");
  const fs::path file = stored("new/file");
  const Bytes contents = read_file(file);
  tree().unlink(node("new"), "file");
  tree().remove_directory(tree().root(), "new");
  fs::create_directory(directory);
  write_file(file, contents);
  reopen();
  EXPECT_EQ(get("new/file"), "text");
}

TEST_F(PlacesTest, APartialFileTakesOnlyTheNameThatItWasMadeFor) {
  const std::string name = partial_name();
  tree().create(tree().root(), name, {.mode = 0600}, "final").file->write(0, bytes_of("text"));
  put(partial_name(), "");
  reopen();
  for (const ListedName& listed : tree().list(tree().root())) {
    EXPECT_EQ(tree().was_made_for_other_name(node(listed.name)), listed.name == name);
  }
  EXPECT_EQ(error_from([&] { move(name, "other"); }).error_number(), EPERM);
  move(name, "final");
  EXPECT_EQ(get("final"), "text");
}

TEST_F(PlacesTest, VouchersGoWithTheirEntriesAndANewFileSoonNeedsNone) {
  make_directory("d");
  {
    const CreatedFile created = tree().create(tree().root(), "temporary", {.mode = 0600});
    created.file->write(0, bytes_of("saved"));
    move("temporary", "d/saved");
  }
  reopen();
  EXPECT_EQ(voucher_count(), 0U);
  EXPECT_EQ(get("d/saved"), "saved");

  tree().link(node("d/saved"), node("d"), "link");
  move("d/saved", "d/moved");
  move("d/moved", "d/again");
  EXPECT_EQ(voucher_count(), 2U);
  put("other", "other");
  reopen();
  move("other", "d/link");
  EXPECT_EQ(voucher_count(), 2U);
  for (const char* name : {"link", "again"}) tree().unlink(node("d"), name);
  reopen();
  EXPECT_EQ(voucher_count(), 0U);
}

TEST_F(PlacesTest, AConflictCopyKeepsTheVoucherOfItsName) {
  put("a", "text");
  reopen();
  move("a", "b");
  fs::copy_file(stored("b"), stored("b") += " (conflicted copy)");
  tree().unlink(tree().root(), "b");
  reopen();
  EXPECT_EQ(get("b (conflicted copy)"), "text");
}

// Two machines each make the directory, and one of them changes the password meanwhile.
TEST_F(PlacesTest, AMergedDirectoryKeepsAllItsEntriesThroughARename) {
  const fs::path elsewhere = scratch / "elsewhere";
  fs::copy(vault_path, elsewhere, fs::copy_options::recursive);
  make_directory("d");
  put("d/here", "here");
  put("d/both", "first");
  std::unique_ptr<Vault> own = std::exchange(vault, open_vault(elsewhere, {.writable = true}));
  make_directory("d");
  start_epoch();
  put("d/there", "there");
  put("d/both", "second");
  vault = std::move(own);
  fs::copy(elsewhere / kTreeDirectory, vault_path / kTreeDirectory, fs::copy_options::recursive);
  reopen();
  move("d", "e");
  reopen({});
  EXPECT_EQ(list("e"), (Names{"here", "there", "both", "both (merged 2)"}));
  EXPECT_EQ((Names{get("e/here"), get("e/there"), get("e/both"), get("e/both (merged 2)")}),
            (Names{"here", "there", "first", "second"}));
}

TEST_F(PlacesTest, EntriesThatASyncToolHasJustBroughtOutlastARename) {
  const fs::path elsewhere = scratch / "elsewhere";
  const NodePtr held = make_directory("d");
  fs::copy(vault_path, elsewhere, fs::copy_options::recursive);
  std::unique_ptr<Vault> own = std::exchange(vault, open_vault(elsewhere, {.writable = true}));
  put("d/there", "there");
  vault = std::move(own);
  for (int i = 0; i < 20; ++i) put("d/" + std::to_string(i), "");
  EXPECT_EQ(list("d").size(), 20U);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // A tick of the store's clock.
  fs::copy(elsewhere / kTreeDirectory, vault_path / kTreeDirectory, fs::copy_options::recursive);
  move("d", "e");
  EXPECT_EQ(open_vault(vault_path, {})->tree().resolve("e/there").attributes.st_size, 5);
}

TEST_F(PlacesTest, ANameFromAMachineThatLacksTheNewestEpochIsFound) {
  const fs::path elsewhere = scratch / "elsewhere";
  fs::copy(vault_path, elsewhere, fs::copy_options::recursive);
  std::unique_ptr<Vault> own = std::exchange(vault, open_vault(elsewhere, {.writable = true}));
  put("late", "late");
  vault = std::move(own);
  start_epoch();
  reopen();
  EXPECT_TRUE(list("").empty());
  fs::copy(elsewhere / kTreeDirectory, vault_path / kTreeDirectory, fs::copy_options::recursive);
  EXPECT_EQ(errno_from([&] { tree().create(tree().root(), "late", {.mode = 0600}); }), EEXIST);
}

TEST_F(PlacesTest, ADirectorysNodeNeverLeadsToTheOneThatTookItsName) {
  make_directory("d");
  reopen();
  const NodePtr old = tree().lookup(tree().root(), "d").value().node;
  const std::unique_ptr<Vault> other = open_vault(vault_path, {.writable = true});
  other->tree().rename(other->tree().root(), "d", other->tree().root(), "moved");
  other->tree().make_directory(other->tree().root(), "d", {.mode = 0755});
  EXPECT_EQ(errno_from([&] { tree().list(old); }), ESTALE);
  EXPECT_EQ(errno_from([&] { tree().set_mode(old, 0700); }), ESTALE);
}

TEST_F(PlacesTest, WritersThatRaceForOneDirectoryLoseAndDoubleNoName) {
  constexpr int kNames = 150;
  std::atomic<int> made = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&made, writer = open_vault(vault_path, {.writable = true})] {
        Tree& own = writer->tree();
        for (int number = 0; number < kNames; ++number) {
          const std::string directory = "d" + std::to_string(number / 3);
          std::ignore = errno_from([&] { own.make_directory(own.root(), directory, {.mode = 0700}); });
          const int result = errno_from([&] {
            own.create(own.resolve(directory).node, std::to_string(number), {.mode = 0600})
                .file->write(0, bytes_of("whole"));
            ++made;
          });
          ASSERT_TRUE(result == 0 || result == EEXIST) << result;
        }
      });
    }
  }
  EXPECT_EQ(made, kNames);
  for (int number = 0; number < kNames; ++number) {
    const std::string directory = "d" + std::to_string(number / 3);
    ASSERT_EQ(list(directory).size(), 3U);
    ASSERT_EQ(get(directory + "/" + std::to_string(number)), "whole");
  }
}

TEST_F(PlacesTest, ADirectoryThatAnotherWriterHasMovedTakesNoEntryUnderItsOldPlace) {
  const NodePtr directory = make_directory("d");
  const std::unique_ptr<Vault> other = open_vault(vault_path, {.writable = true});
  EXPECT_TRUE(list("d").empty());
  other->tree().rename(other->tree().root(), "d", other->tree().root(), "e");
  EXPECT_EQ(errno_from([&] { tree().create(directory, "file", {.mode = 0600}); }), ESTALE);
  put("e/file", "text");
  EXPECT_EQ(text_in(other->tree().open(other->tree().resolve("e/file").node, Access::read)), "text");
}

}  // namespace
}  // namespace gpucryptfs
