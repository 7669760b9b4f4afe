// The recovery that the next writer makes after a crash.

#include <gtest/gtest.h>

#include <thread>
#include "tests/support/test_data.hpp"
#include "tests/vault/tree/fixture.hpp"

namespace gpucryptfs {
namespace {

class RecoveryTest : public TreeTest {
 protected:
  // The file gets bytes that its header does not know of, as when its writer is killed.
  void append_unrecorded(const std::string& path, std::string_view text) {
    const FileHandle file = tree().open(node(path), Access::write);
    const Bytes header = read_file(stored(path));
    file->write(file->size(), bytes_of(text));
    file->flush();
    Bytes after = read_file(stored(path));
    std::copy_n(header.begin(), vault->contents().context().layout.header_size(), after.begin());
    write_file(stored(path), after);
  }

  [[nodiscard]] size_t marker_count() const { return names_in(vault_path / kMarkersDirectory).size(); }
  // A time on the store that is later than any that it has given so far.
  static void pass_a_tick() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }
};

TEST_F(RecoveryTest, TheNextWriterKeepsWhatReadersSawAndRemovesTheMarkers) {
  make_directory("d");
  put("d/log", "old");
  put("calm", "calm");
  reopen();
  const Bytes calm = read_file(stored("calm"));
  append_unrecorded("d/log", std::string(9000, 'n'));
  crash_and_reopen({});
  EXPECT_EQ(get("d/log"), "old" + std::string(9000, 'n'));
  EXPECT_EQ(marker_count(), 1U);

  reopen();
  reopen({});
  EXPECT_EQ(marker_count(), 0U);
  EXPECT_EQ(get("d/log"), "old" + std::string(9000, 'n'));
  EXPECT_TRUE(read_file(stored("calm")) == calm);
}

TEST_F(RecoveryTest, ALiveWritersMarkerStays) {
  const std::unique_ptr<Vault> other = open_vault(vault_path, {.writable = true});
  other->tree().create(other->tree().root(), "theirs", {.mode = 0600});
  reopen();
  reopen();
  EXPECT_EQ(marker_count(), 1U);
  EXPECT_EQ(vault->contents().leftover_marker_count(), 0U);
}

TEST_F(RecoveryTest, ANewFileWithNoHeaderIsSetAsideAndAnOldOneStaysDamaged) {
  put("old", "old");
  reopen();
  pass_a_tick();
  put("new", "new");
  if (!birth_time_of(tree().hold_open(node("new"))->get())) GTEST_SKIP() << "the store keeps no times of birth";
  for (const char* name : {"old", "new"}) std::filesystem::resize_file(stored(name), 0);
  crash_and_reopen({});
  EXPECT_TRUE(tree().is_unfinished(node("new"), false));
  reopen();
  reopen({});
  EXPECT_EQ(marker_count(), 0U);
  EXPECT_EQ(list("."), Names{"old"});
  EXPECT_EQ(error_from([&] { get("old"); }).failure(), Failure::damage);
  EXPECT_EQ(names_in(vault_path / kStraysDirectory).size(), 1U);
}

TEST_F(RecoveryTest, ANewFileWhoseTagReachedTheDiskWithoutItsRenameIsSetAside) {
  NodePtr file = tree().create(tree().root(), "temporary", {.mode = 0600}).entry.node;
  if (!birth_time_of(tree().hold_open(node("temporary"))->get())) GTEST_SKIP() << "the store keeps no times of birth";
  const std::filesystem::path before = stored("temporary");
  move("temporary", "saved");
  std::filesystem::rename(stored("saved"), before);
  file.reset();
  crash_and_reopen();
  reopen({});
  EXPECT_TRUE(list(".").empty());
  EXPECT_EQ(names_in(vault_path / kStraysDirectory).size(), 1U);
}

TEST_F(RecoveryTest, ARenameRecoversItsFileAndOneOfADirectoryKeepsTheMarkers) {
  make_directory("d");
  put("log", "old");
  reopen();
  append_unrecorded("log", "new");
  crash_and_reopen({.writable = true, .repairing = true});
  Markers& markers = vault->contents().context().markers;
  const std::vector<ListedMarker> leftovers = markers.leftovers();
  move("log", "d/log");
  EXPECT_FALSE(tree().open(node("d/log"), Access::read)->needs_recovery());
  pass_a_tick();
  move("d", "e");
  EXPECT_FALSE(markers.remove_leftovers(leftovers));
  EXPECT_TRUE(markers.remove_leftovers(markers.leftovers()));
  EXPECT_EQ(get("e/log"), "oldnew");
}

TEST_F(RecoveryTest, AnotherMachinesMarkerIsLeftForAMonth) {
  const std::filesystem::path marker =
      vault_path / kMarkersDirectory / encode_marker_name({new_marker_id()}, vault->keys());
  write_file(marker, {});
  reopen();
  reopen();
  EXPECT_EQ(marker_count(), 1U);
  std::filesystem::last_write_time(marker, std::filesystem::last_write_time(marker) - std::chrono::days(31));
  reopen();
  reopen();
  EXPECT_EQ(marker_count(), 0U);
}

}  // namespace
}  // namespace gpucryptfs
