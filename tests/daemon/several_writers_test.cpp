// Two mounts and other commands that write one vault at once.
#include <csignal>
#include <future>

#include "daemon/process/unmount.hpp"
#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class SeveralWritersTest : public MountedFixture {
 protected:
  void SetUp() override {
    MountedFixture::SetUp();
    fs::create_directory(second_);
    ASSERT_EQ(run_gpucryptfs(unlocking({"mount", vault_, second_})).status, 0);
  }

  void TearDown() override {
    EXPECT_EQ(run_gpucryptfs({"unmount", second_}).status, 0);
    if (mounted()) unmount();
    const Finished check = run_gpucryptfs(unlocking({"fsck", vault_}));
    EXPECT_EQ(check.status, 0) << check.output << check.errors;
    MountedFixture::TearDown();
  }

  static void append_to(const Path& path, std::string_view text) {
    write_fully(open_file(path, O_WRONLY | O_APPEND | O_CREAT).get(), bytes_of(text), "a file");
  }

  const Path second_ = directory_ / "second";
};

TEST_F(SeveralWritersTest, AFileHasOneWriterAtATime) {
  {
    const Descriptor held = open_file(plain_ / "file", O_WRONLY | O_CREAT);
    write_at(held, 0, bytes_of("first"));
    for (const int flags : {O_WRONLY, O_RDWR | O_TRUNC}) {
      EXPECT_EQ(error_from([&] { open_file(second_ / "file", flags); }).error_number(), EBUSY);
    }
    EXPECT_EQ(errno_of(truncate((second_ / "file").c_str(), 1)), EBUSY);
    write_at(held, 5, bytes_of(" writer"));
  }
  EXPECT_EQ(read_text(second_ / "file"), "first writer");
}

TEST_F(SeveralWritersTest, AppendsInTurnAllCount) {
  std::string expected;
  for (int turn = 0; turn < 12; ++turn) {
    const std::string line(700 + turn, static_cast<char>('a' + turn));
    append_to((turn % 2 == 0 ? plain_ : second_) / "log", line);
    expected += line;
  }
  EXPECT_EQ(read_text(plain_ / "log"), expected);
  EXPECT_EQ(read_text(second_ / "log"), expected);
}

TEST_F(SeveralWritersTest, AppendsAtOnceCountOrFail) {
  const auto append_all = [](const Path& path) {
    size_t count = 0;
    while (count < 150) {
      try {
        append_to(path, "line\n");
        ++count;
      } catch (const Error& error) {
        if (error.error_number() != EBUSY) throw;
      }
    }
    return count;
  };
  write_file(plain_ / "log", {});
  std::array writers{std::async(std::launch::async, append_all, plain_ / "log"),
                     std::async(std::launch::async, append_all, second_ / "log")};
  const size_t count = writers[0].get() + writers[1].get();
  EXPECT_EQ(std::ranges::count(read_text(plain_ / "log"), '\n'), count);
}

TEST_F(SeveralWritersTest, APathLeadsToWhatTheOtherHasPutThere) {
  const auto replace_latest = [&](const std::string& old_name, std::string_view text) {
    if (!old_name.empty()) fs::rename(second_ / "latest", second_ / old_name);
    fs::create_directories(second_ / "latest/inner");
    write_file(second_ / "latest/inner/file", bytes_of(text));
  };
  const Path inner = plain_ / "latest/inner";
  replace_latest("", "0");
  EXPECT_EQ(read_text(inner / "file"), "0");
  const Descriptor held = open_file(inner / "file", O_RDONLY);
  replace_latest("first", "1");
  EXPECT_EQ(read_text(inner / "file"), "1");
  EXPECT_EQ(errno_of(fchmod(held.get(), 0600)), 0);
  replace_latest("second", "2");
  write_file(inner / "new", {});
  EXPECT_EQ(names_in(second_ / "latest/inner"), (std::set<std::string>{"file", "new"}));
  replace_latest("third", "3");
  EXPECT_EQ(names_in(inner), std::set<std::string>{"file"});
  replace_latest("fourth", "4");
  check_os(unlink((inner / "file").c_str()), "unlink");
  EXPECT_EQ(read_text(second_ / "fourth/inner/file"), "3");
  EXPECT_TRUE(names_in(second_ / "latest/inner").empty());
}

TEST_F(SeveralWritersTest, AnEmptyDirectoryThatTheOtherHasMovedAndFilledIsNoDamage) {
  fs::create_directory(plain_ / "old");
  EXPECT_TRUE(names_in(plain_ / "old").empty());
  fs::rename(second_ / "old", second_ / "new");
  write_file(second_ / "new/file", {});
  EXPECT_EQ(error_from([&] { open_file(plain_ / "old", O_RDONLY); }).error_number(), ENOENT);
}

TEST_F(SeveralWritersTest, AReplacedSymlinkShowsAtOnce) {
  for (int step = 100; step < 110; ++step) {
    fs::remove(second_ / "latest");
    fs::create_symlink(std::to_string(step), second_ / "latest");
    EXPECT_EQ(fs::read_symlink(plain_ / "latest"), std::to_string(step));
  }
}

TEST_F(SeveralWritersTest, NewBytesShowUnderTheSameSizeAndTime) {
  write_file(second_ / "file", bytes_of("0"));
  const fs::file_time_type time = fs::last_write_time(second_ / "file");
  for (const std::string text : {"1", "2", "3", "4"}) {
    write_at(open_file(second_ / "file", text < "3" ? O_WRONLY : O_WRONLY | O_TRUNC), 0, bytes_of(text));
    fs::last_write_time(second_ / "file", time);
    EXPECT_EQ(read_text(plain_ / "file"), text);
  }
}

TEST_F(SeveralWritersTest, RanksSaveIntoNewDirectoriesAtOnce) {
  constexpr int kSteps = 10;
  const auto name_of = [](int step, int rank) { return Path("step" + std::to_string(step)) / std::to_string(rank); };
  const auto contents_of = [](int step, int rank) { return seeded_bytes(30'000, step * 100 + rank); };
  constexpr int kRanks = 4;
  const auto save_all = [&](int rank) {
    for (int step = 0; step < kSteps; ++step) {
      const Path path = (rank % 2 == 0 ? plain_ : second_) / name_of(step, rank);
      fs::create_directories(path.parent_path());
      write_file(path.native() + ".draft", contents_of(step, rank));
      fs::rename(path.native() + ".draft", path);
    }
  };
  std::array<std::future<void>, kRanks> ranks;
  for (int rank = 0; rank < kRanks; ++rank) ranks.at(rank) = std::async(std::launch::async, save_all, rank);
  for (std::future<void>& rank : ranks) rank.get();
  remount();
  EXPECT_EQ(names_in(plain_).size(), kSteps);
  for (int step = 0; step < kSteps; ++step) {
    EXPECT_EQ(names_in(plain_ / name_of(step, 0).parent_path()).size(), kRanks);
    for (int rank = 0; rank < kRanks; ++rank)
      EXPECT_TRUE(read_file(plain_ / name_of(step, rank)) == contents_of(step, rank));
  }
}

TEST_F(SeveralWritersTest, ImportWorksBesideMounts) {
  const Descriptor held = open_file(plain_ / "open", O_WRONLY | O_CREAT);
  write_at(held, 0, bytes_of("open"));
  write_file(directory_ / "imported", bytes_of("imported"));
  const Finished finished = run_gpucryptfs(unlocking({"import", vault_, directory_ / "imported"}));
  EXPECT_EQ(finished.status, 0) << finished.errors;
  EXPECT_EQ(read_text(plain_ / "imported"), "imported");
  EXPECT_EQ(names_in(second_), (std::set<std::string>{"imported", "open"}));
}

TEST_F(SeveralWritersTest, OneGoesOnWithTheFileOfAnotherThatWasKilled) {
  unmount();
  const auto daemon = mount_in_foreground();
  const Descriptor own = open_file(second_ / "own", O_WRONLY | O_CREAT);
  write_at(own, 0, bytes_of("own"));
  {
    const Descriptor file = open_file(plain_ / "log", O_WRONLY | O_CREAT | O_DSYNC);
    write_at(file, 0, bytes_of("synced"));
    kill(daemon->id(), SIGKILL);
    ASSERT_EQ(daemon->wait_for(std::chrono::seconds(100)), 128 + SIGKILL);
  }
  detach_mount(plain_, Detach::lazily);
  append_to(second_ / "log", ", and more");
  write_at(own, 3, bytes_of(" file"));

  mount();
  EXPECT_TRUE(eventually([&] { return status().left_markers == 0; }));
  check_os(fsync(own.get()), "fsync");
  EXPECT_EQ(read_text(plain_ / "log"), "synced, and more");
  EXPECT_EQ(read_text(plain_ / "own"), "own file");
}

}  // namespace
}  // namespace gpucryptfs
