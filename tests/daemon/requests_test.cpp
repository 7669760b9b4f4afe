// The requests and syncs that small jobs are spared, and the duties that the daemon takes on in return.
#include <fmt/format.h>

#include <csignal>
#include <fstream>
#include <future>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class RequestsTest : public MountedFixture {
 protected:
  // Whether `action` ends while the daemon is stopped.
  bool needs_no_daemon(const std::function<void()>& action) {
    const auto daemon = static_cast<pid_t>(status().process_id);
    kill(daemon, SIGSTOP);
    EXPECT_TRUE(eventually([&] {
      std::string line;
      return std::getline(std::ifstream(fmt::format("/proc/{}/stat", daemon)), line) && line.find(") T ") != line.npos;
    }));
    std::future<void> done = std::async(std::launch::async, action);
    const bool has_ended = done.wait_for(std::chrono::seconds(5)) == std::future_status::ready;
    kill(daemon, SIGCONT);
    done.get();
    return has_ended;
  }

  // Each reply is one such call.
  [[nodiscard]] uint64_t daemons_writes() const {
    std::ifstream counts(fmt::format("/proc/{}/io", status().process_id));
    std::string name;
    for (uint64_t count = 0; counts >> name >> count;) {
      if (name == "syscw:") return count;
    }
    return 0;
  }

  // A vault as `init` makes it with no GPU.
  void start_again_with_fast_open() {
    unmount();
    fs::remove_all(vault_);
    ASSERT_EQ(
        run_gpucryptfs(unlocking({"init", vault_, "--rsa-bits", "2048", "--kdf-memory", "8", "--fast-open"})).status,
        0);
    mount();
  }
};

TEST_F(RequestsTest, ACachedWriteIsOneRequest) {
  const Descriptor file = open_file(plain_ / "file", O_RDWR | O_CREAT);
  const uint64_t before = daemons_writes();
  if (before == 0) GTEST_SKIP() << "this needs root, and a kernel that counts calls";
  for (uint64_t block = 0; block < 100; ++block) write_at(file, block * 4096, Bytes(4096));
  EXPECT_LT(daemons_writes() - before, 130U);
}

TEST_F(RequestsTest, StatAfterAListingIsNoRequest) {
  constexpr int kFiles = 300;  // Several replies' worth.
  for (int i = 0; i < kFiles; ++i) write_file(plain_ / std::to_string(i), Bytes(i));
  remount();
  ASSERT_EQ(names_in(plain_).size(), kFiles);
  const Descriptor root = open_file(plain_, O_RDONLY);
  EXPECT_TRUE(needs_no_daemon([&] {
    for (int i = 0; i < kFiles; ++i) EXPECT_EQ(attributes_of(plain_ / std::to_string(i)).st_size, i);
  }));
}

TEST_F(RequestsTest, ADirectoryTooLargeToCacheIsListedWithoutItsInodes) {
  for (int i = 0; i < 40; ++i) write_file(plain_ / std::to_string(i), {});
  remount({"-o", "cached_inodes=64"});
  EXPECT_EQ(names_in(plain_).size(), 40);
  EXPECT_EQ(status().cached_inodes, 1);
}

TEST_F(RequestsTest, ASmallFileComesWithItsFirstOpen) {
  ASSERT_NO_FATAL_FAILURE(start_again_with_fast_open());
  const std::array<size_t, 4> sizes{1, 4096, 5000, 64 * kKiB};
  for (const size_t size : sizes) write_file(plain_ / std::to_string(size), seeded_bytes(size, size));
  for (const char* options : {"rw", "ro"}) {
    remount({"-o", options});
    for (const size_t size : sizes) {
      const Descriptor file = open_file(plain_ / std::to_string(size), O_RDONLY);
      const auto read = [&] { EXPECT_TRUE(read_at(file, 0, size + 1) == seeded_bytes(size, size)); };
      EXPECT_TRUE(needs_no_daemon(read)) << size;
    }
  }
}

TEST_F(RequestsTest, WhatComesWithAnOpenIsCheckedAndFollowsLaterChanges) {
  ASSERT_NO_FATAL_FAILURE(start_again_with_fast_open());
  for (const char* name : {"damaged", "changed"}) write_file(plain_ / name, seeded_bytes(5000, 1));
  const Path stored = stored_path_of(plain_ / "damaged");
  unmount();
  write_at(open_file(stored, O_WRONLY), 1000, Bytes(16));
  mount();
  const Descriptor damaged = open_file(plain_ / "damaged", O_RDONLY);
  EXPECT_EQ(error_from([&] { read_at(damaged, 0, 100); }).error_number(), EIO);

  const Descriptor reader = open_file(plain_ / "changed", O_RDONLY);
  fs::resize_file(plain_ / "changed", 3);
  write_at(open_file(plain_ / "changed", O_WRONLY), 0, bytes_of("new words"));
  EXPECT_EQ(text_of(read_at(reader, 0, 5000)), "new words");
}

TEST_F(RequestsTest, SetIdBitsGoAndStayAsOnALocalFilesystem) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  remount({"-o", "allow_other,suid"});
  const Path model = directory_ / "model";
  fs::create_directory(model);
  fs::permissions(directory_.path(), fs::perms::others_exec, fs::perm_options::add);
  fs::permissions(plain_, fs::perms::others_exec, fs::perm_options::add);
  int number = 0;
  for (const char* change : {"echo x >>$0", "echo x 1<>$0", ": >$0", "truncate -s 1 $0", "fallocate -l 9999 $0",
                             "perl -e 'truncate $ARGV[0], 1' $0", "perl -e 'chown -1, -1, @ARGV' $0", "chgrp 1234 $0",
                             "touch $0", "cat $0"}) {
    for (const char* user : {"0", "1234", "1235"}) {
      const std::string name = std::to_string(++number);
      for (const Path& file : {model / name, plain_ / name}) {
        write_file(file, bytes_of("program"));
        check_os(chown(file.c_str(), 1234, 1234), "chown");
        check_os(chmod(file.c_str(), 06777), "chmod");
        run({"setpriv", "--reuid", user, "--regid", user, "--clear-groups", "sh", "-c", fmt::format("IFS=; {}", change),
             file});
      }
      EXPECT_EQ(attributes_of(plain_ / name).st_mode, attributes_of(model / name).st_mode) << change << " by " << user;
    }
  }
  EXPECT_EQ(attributes_of(plain_ / "2").st_mode & ALLPERMS, 0777);  // So the commands did run.
}

TEST_F(RequestsTest, StatusShowsHowWritesGoAndAnOldKernelCachesThem) {
  const auto says = [&](std::string_view mode) {
    return run_gpucryptfs({"status", plain_, "--json"}).output.find(fmt::format("\"{}\"", mode)) != std::string::npos;
  };
  remount({"-o", "cached_writes"});
  EXPECT_TRUE(says("cached"));
  launcher_ = {"setarch", "--uname-2.6"};
  remount();
  EXPECT_TRUE(says("cached"));
  remount({"-o", "direct_writes"});
  EXPECT_TRUE(says("direct"));
}

}  // namespace
}  // namespace gpucryptfs
