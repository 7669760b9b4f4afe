// Look-ups of names that the last scan of a directory did not show.
#include <fmt/format.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "tests/vault/tree/fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class MissedNamesTest : public TreeTest {
 protected:
  // So many that a scan which is only due by time comes after a fifth of a second.
  static constexpr int kEntries = 2000;

  void make_fifo(const std::string& path) { tree().make_node(parent(path), last(path), {.mode = S_IFIFO | 0600}); }

  void start_reader_beside_large_directory() {
    make_directory("large");
    for (int i = 0; i < kEntries; ++i) make_fifo(fmt::format("large/{}", i));
    reader_ = open_vault(vault_path, {});
    large_ = reader_->tree().resolve("large").node;
    ASSERT_TRUE(reader_finds("0"));
    usleep(20000);  // The store's clock must tick.
  }
  bool reader_finds(const std::string& name) { return reader_->tree().lookup(large_, name).has_value(); }

  std::unique_ptr<Vault> reader_;
  NodePtr large_;
};

TEST_F(MissedNamesTest, AReaderBesideAWriterDoesNotScanForEachMiss) {
  start_reader_beside_large_directory();
  const Descriptor watch(check_os(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "inotify"));
  check_os(inotify_add_watch(watch.get(), stored("large").c_str(), IN_ACCESS), "inotify");
  constexpr int kMisses = 20;
  int scans = 0;
  for (int i = 0; i < kMisses; ++i) {
    usleep(5000);
    make_fifo(fmt::format("large/new {}", i));
    EXPECT_FALSE(reader_finds(fmt::format("absent{}", i)));
    EXPECT_TRUE(reader_finds(fmt::format("new {}", i)));
    std::array<char, 4096> events{};
    scans += read(watch.get(), events.data(), events.size()) > 0 ? 1 : 0;
  }
  EXPECT_LT(scans, kMisses / 2);
}

TEST_F(MissedNamesTest, AReaderFindsAConflictCopyAtOnce) {
  start_reader_beside_large_directory();
  fs::create_hard_link(stored("large/7"), stored("large/7").native() + " (1)");
  EXPECT_TRUE(reader_finds("7 (1)"));
}

TEST_F(MissedNamesTest, AReaderFollowsADirectoryThatWasEmptiedAndGotAnotherId) {
  start_reader_beside_large_directory();
  for (int i = 0; i < kEntries; ++i) tree().unlink(node("large"), std::to_string(i));
  reopen();
  make_fifo("large/new");
  EXPECT_TRUE(reader_finds("new"));
}

TEST_F(MissedNamesTest, AFileWhoseSideFileACrashLeftEmptyGetsItsNameBackWhenItIsAskedFor) {
  const std::string name(64, 'n');
  put(name, "contents");
  for (const auto& entry : fs::directory_iterator(vault_path / "tree")) {
    if (!entry.path().filename().native().starts_with("side-")) continue;
    fs::permissions(entry, fs::perms::owner_write, fs::perm_options::add);
    fs::resize_file(entry, 0);
  }
  reopen();
  EXPECT_EQ(list("."), Names{});
  EXPECT_EQ(get(name), "contents");
  EXPECT_EQ(list("."), Names{name});
}

}  // namespace
}  // namespace gpucryptfs
