// Mounting, unmounting, and what stands in the way of either.
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/un.h>

#include <csignal>
#include <map>
#include <thread>

#include "common/text.hpp"
#include "daemon/process/mount_options.hpp"
#include "daemon/process/unmount.hpp"
#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

void expect_refusal(const Finished& finished, int status, std::string_view cause) {
  EXPECT_EQ(finished.status, status) << finished.errors;
  EXPECT_EQ(std::ranges::count(finished.errors, '\n'), 1) << finished.errors;
  EXPECT_NE(finished.errors.find(cause), std::string::npos) << finished.errors;
}

class LifecycleTest : public VaultFixture {
 protected:
  [[nodiscard]] std::map<Path, fs::file_time_type> vault_state() const {
    std::map<Path, fs::file_time_type> state{{vault_, fs::last_write_time(vault_)}};
    for (const auto& entry : fs::recursive_directory_iterator(vault_)) state[entry] = entry.last_write_time();
    return state;
  }

  void expect_closed_cleanly(Program& daemon) {
    EXPECT_EQ(daemon.wait_for(100s), 0) << daemon.errors().text();
    EXPECT_FALSE(mounted());
    EXPECT_TRUE(fs::is_empty(vault_ / "markers"));
  }
};

TEST_F(LifecycleTest, BadInputGetsOneLineAndChangesNothing) {
  fs::create_directory(vault_ / "inside");
  const auto before = vault_state();
  const auto mount_on = [&](const Path& vault, const Path& place) {
    return run_gpucryptfs(unlocking({"mount", vault, place}));
  };
  expect_refusal(mount_on(vault_, directory_ / "missing"), 1, "mkdir");
  expect_refusal(mount_on(vault_, password_file_), 1, "not a directory");
  expect_refusal(mount_on(vault_, vault_ / "inside"), 1, "within the vault");
  expect_refusal(mount_on(vault_, directory_.path()), 1, "contains the vault");
  expect_refusal(mount_on(vault_ / "inside", plain_), 1, "not a vault");
  expect_refusal(mount_on(plain_, vault_), 1, "is a vault; give the vault first");
  expect_refusal(run(mount_command({"-o", "ro,fast"})), 2, "'fast'");
  expect_refusal(run(mount_command({"--idle", "soon"})), 2, "'soon'");
  expect_refusal(run(mount_command({"--idle", "30"})), 2, "with its unit");
  expect_refusal(run_gpucryptfs({"unmount", plain_}), 1, "no vault is mounted");
  expect_refusal(run_gpucryptfs({"status", plain_}), 1, "no vault is mounted");

  launcher_ = {"env", "CUDA_VISIBLE_DEVICES="};
  expect_refusal(run(mount_command({"--engine", "gpu"})), 1, "GPU");
  launcher_.clear();

  write_file(password_file_, bytes_of("another password"));
  expect_refusal(run(mount_command()), 12, "password");
  expect_refusal(run(mount_command({"-f"})), 12, "password");
  EXPECT_FALSE(mounted());
  EXPECT_TRUE(vault_state() == before);
}

TEST_F(LifecycleTest, HidesFilesOnlyWhenAskedTo) {
  ASSERT_EQ(run_gpucryptfs(unlocking({"backup", vault_, password_file_, "--no-cache"})).status, 0);
  for (Words kind : {Words{}, Words{"-o", "ro"}, Words{"--snapshot", "latest"}}) {
    write_file(plain_ / "stray", bytes_of("in plain"));
    expect_refusal(run(mount_command(kind)), 1, "is not empty");
    ASSERT_FALSE(mounted());

    kind.insert(kind.end(), {"-o", "nonempty"});
    mount(kind);
    EXPECT_FALSE(fs::exists(plain_ / "stray"));
    unmount();
    EXPECT_EQ(read_text(plain_ / "stray"), "in plain");
    fs::remove(plain_ / "stray");
  }
}

TEST_F(LifecycleTest, RefusesAMountPointThatFillsWhileThePasswordIsRead) {
  const std::string command = "touch '" + plain_.native() + "/stray'; cat '" + password_file_.native() + "'";
  expect_refusal(run_gpucryptfs({"mount", vault_, plain_, "--password-command", command}), 1, "is not empty");
  EXPECT_FALSE(mounted());
}

// Nothing authenticates the modes and types in the store.
TEST_F(LifecycleTest, SetIdBitsAndDevicesHaveNoEffectByDefault) {
  ASSERT_EQ(run_gpucryptfs(unlocking({"backup", vault_, password_file_, "--no-cache"})).status, 0);
  for (const Words& kind : {Words{}, Words{"-o", "defaults,ro"}, Words{"--snapshot", "latest"}}) {
    mount(kind);
    struct statvfs mounted_as{};
    ASSERT_EQ(statvfs(plain_.c_str(), &mounted_as), 0);
    EXPECT_EQ(mounted_as.f_flag & (ST_NOSUID | ST_NODEV), ST_NOSUID | ST_NODEV);
    unmount();
  }
}

TEST_F(LifecycleTest, SaysWhenThereIsNoFuse) {
  if (run({"unshare", "--mount", "true"}).status != 0) GTEST_SKIP() << "cannot make a mount namespace";
  launcher_ = {"unshare", "--mount", "sh", "-c", "mount -t tmpfs none /dev && exec \"$@\"", "sh"};
  expect_refusal(run(mount_command()), 1, "FUSE is not available");
}

TEST_F(LifecycleTest, AllowsReadersBesideAWriter) {
  mount();
  write_file(plain_ / "file", bytes_of("shared"));
  const Path second = directory_ / "second";
  fs::create_directory(second);

  expect_refusal(run(mount_command({"-o", "ro"})), 1, "is mounted at " + quote(plain_.native()));

  ASSERT_EQ(run_gpucryptfs(unlocking({"mount", vault_, second, "-o", "ro"})).status, 0);
  EXPECT_EQ(read_text(second / "file"), "shared");
  write_file(plain_ / "file", bytes_of("changed"));
  EXPECT_TRUE(eventually([&] { return read_text(second / "file") == "changed"; }));
  EXPECT_EQ(find_mount_of(vault_).value().entry.mount_point, fs::canonical(plain_));
  EXPECT_EQ(run_gpucryptfs({"unmount", second}).status, 0);
}

TEST_F(LifecycleTest, LetsGoOfItsCallersPipesAndRefusesToUnmountWhileBusy) {
  // The pipeline ends only when nobody holds the pipe, on any descriptor.
  launcher_ = {"sh", "-c", "\"$@\" 2>&1 7>&1 | cat", "sh"};
  EXPECT_EQ(run(mount_command()).output, "");
  watchdog_.watch(static_cast<pid_t>(status().process_id));
  {
    const Descriptor file = open_file(plain_ / "file", O_WRONLY | O_CREAT);
    expect_refusal(run_gpucryptfs({"unmount", plain_}), 1, "busy");
    write_at(file, 0, bytes_of("goes on"));
  }
  unmount();
  EXPECT_TRUE(fs::is_empty(vault_ / "markers"));
}

TEST_F(LifecycleTest, TellsAServiceManagerOnceTheMountIsUsable) {
  const std::string name = directory_ / "notify";
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const Descriptor manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(manager.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
  const timeval patience{.tv_sec = 60};
  setsockopt(manager.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));

  launcher_ = {"env", "NOTIFY_SOCKET=" + name};
  // The signal meets the daemon at another point of its start each time.
  for (int round = 0; round < 10 && !HasFailure(); ++round) {
    Program daemon(mount_command({"-f"}));
    std::array<char, 16> message{};
    recv(manager.get(), message.data(), message.size() - 1, 0);
    EXPECT_STREQ(message.data(), "READY=1");
    EXPECT_TRUE(mounted());
    kill(daemon.id(), SIGTERM);
    expect_closed_cleanly(daemon);
  }
}

TEST_F(LifecycleTest, ClosesCleanlyOnASignalOrALazyUnmount) {
  const Bytes contents = seeded_bytes(100'000, 1);
  auto daemon = mount_in_foreground();
  Descriptor file = open_file(plain_ / "signal", O_WRONLY | O_CREAT);
  write_at(file, 0, contents);
  kill(daemon->id(), SIGTERM);
  expect_closed_cleanly(*daemon);

  daemon = mount_in_foreground();
  file = open_file(plain_ / "lazy", O_WRONLY | O_CREAT);
  detach_mount(plain_, Detach::lazily);
  write_at(file, 0, contents);
  file = Descriptor();
  expect_closed_cleanly(*daemon);

  mount({"-o", "strict"});
  EXPECT_TRUE(read_file(plain_ / "signal") == contents);
  EXPECT_TRUE(read_file(plain_ / "lazy") == contents);
}

TEST_F(LifecycleTest, ASignalKeepsWhatWasWrittenToSharedMappings) {
  constexpr size_t kSize = 300'000;
  for (const auto& [signal, is_detached] : {std::pair{SIGTERM, false}, {SIGINT, true}, {SIGHUP, false}}) {
    const Bytes contents = seeded_bytes(kSize, signal);
    launcher_ = {"env", "--default-signal"};
    const auto daemon = mount_in_foreground();
    void* mapping = nullptr;
    {
      const Descriptor file = open_file(plain_ / "first name", O_RDWR | O_CREAT);
      check_os(ftruncate(file.get(), kSize), "ftruncate");
      mapping = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    }
    ASSERT_NE(mapping, MAP_FAILED);
    fs::rename(plain_ / "first name", plain_ / "mapped");
    if (is_detached) detach_mount(plain_, Detach::lazily);
    std::ranges::copy(contents, static_cast<uint8_t*>(mapping));
    kill(daemon->id(), signal);
    expect_closed_cleanly(*daemon);
    munmap(mapping, kSize);
    EXPECT_TRUE(run_gpucryptfs(unlocking({"cat", vault_, "mapped"})).output == text_of(contents)) << signal;
  }
}

TEST_F(LifecycleTest, ASignalKeepsAMappingOfAFileWhoseKnownNameIsGone) {
  const Bytes contents = seeded_bytes(20'000, 1);
  mount();
  write_file(plain_ / "removed", Bytes(contents.size()));
  fs::create_hard_link(plain_ / "removed", plain_ / "kept");
  unmount();
  const auto daemon = mount_in_foreground();
  void* mapping = mmap(nullptr, contents.size(), PROT_READ | PROT_WRITE, MAP_SHARED,
                       open_file(plain_ / "removed", O_RDWR).get(), 0);
  ASSERT_NE(mapping, MAP_FAILED);
  fs::remove(plain_ / "removed");
  std::ranges::copy(contents, static_cast<uint8_t*>(mapping));
  kill(daemon->id(), SIGTERM);
  expect_closed_cleanly(*daemon);
  munmap(mapping, contents.size());
  EXPECT_TRUE(run_gpucryptfs(unlocking({"cat", vault_, "kept"})).output == text_of(contents));
}

TEST_F(LifecycleTest, ClearsADeadMountAndKeepsWhatWasSynced) {
  const auto daemon = mount_in_foreground();
  {
    const Descriptor file = open_file(plain_ / "file", O_WRONLY | O_CREAT | O_DSYNC);
    write_at(file, 0, bytes_of("synced"));
    kill(daemon->id(), SIGKILL);
    ASSERT_EQ(daemon->wait_for(100s), 128 + SIGKILL);
  }
  expect_refusal(run_gpucryptfs({"status", plain_}), 1, "has died");
  expect_refusal(run(mount_command({})), 1,
                 "has died; clear the mount with \"gpucryptfs unmount '" + fs::canonical(plain_).native() + "'\"");
  const auto cleared = run_gpucryptfs({"unmount", plain_});
  EXPECT_EQ(cleared.status, 0);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "what was not synced may be lost", cleared.errors);
  mount({"-o", "ro"});
  EXPECT_EQ(read_text(plain_ / "file"), "synced");
  EXPECT_EQ(status().left_markers, 1);
  const std::string text = run_gpucryptfs({"status", plain_}).output;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "\nleftover markers: ", text);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "\nlarge reads and writes: cpu\n", text);

  // A writer recovers without being asked.
  remount();
  EXPECT_TRUE(eventually([&] { return status().left_markers == 0; }));
  remount({"-o", "strict"});
  EXPECT_EQ(read_text(plain_ / "file"), "synced");
}

TEST_F(LifecycleTest, StatusSaysWhyAMountRefusesChanges) {
  mount();
  EXPECT_EQ(status().refusal, "");
  const std::array names{"gpucryptfs.conf", "gpucryptfs.conf.spare"};
  for (const char* name : names) fs::rename(vault_ / name, directory_ / name);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "its config cannot be read", run_gpucryptfs({"status", plain_}).output);
  for (const char* name : names) fs::rename(directory_ / name, vault_ / name);
  EXPECT_EQ(status().refusal, "");
  write_file(plain_ / "file", bytes_of("text"));
}

TEST_F(LifecycleTest, UnmountFailsIfTheVaultCannotBeClosed) {
  mount();
  write_file(plain_ / "file", bytes_of("text"));
  // With a directory in its place, the marker cannot be removed.
  const Path marker = *fs::directory_iterator(vault_ / "markers");
  fs::remove(marker);
  fs::create_directories(marker / "obstacle");
  expect_refusal(run_gpucryptfs({"unmount", plain_}), 1, "marker");
  EXPECT_FALSE(mounted());
}

TEST_F(LifecycleTest, AWriteThatIsLostAtShutdownFailsTheDaemon) {
  mount();
  write_file(plain_ / "held back", Bytes(20'000));
  unmount();
  launcher_ = {"prlimit", "--fsize=16384"};
  const auto daemon = mount_in_foreground();
  const Descriptor file = open_file(plain_ / "held back", O_WRONLY);
  write_at(file, 0, seeded_bytes(20'000, 1));
  kill(daemon->id(), SIGTERM);
  EXPECT_EQ(daemon->wait_for(100s), 1);
  EXPECT_NE(daemon->errors().text().find("'held back' were lost"), std::string::npos) << daemon->errors().text();
}

TEST_F(LifecycleTest, ALimitOnFileSizesWithinAPageTearsNothing) {
  const Bytes data = seeded_bytes(20'000, 1);
  mount();
  write_file(plain_ / "file", data);
  unmount();

  launcher_ = {"prlimit", "--fsize=10240"};
  mount();
  {
    const Descriptor file = open_file(plain_ / "file", O_WRONLY);
    write_at(file, 9000, bytes_of("x"));
    EXPECT_EQ(errno_of(fsync(file.get())), EFBIG);
  }
  EXPECT_TRUE(read_file(plain_ / "file") == data);
}

TEST_F(LifecycleTest, ASignalEndsItWhileAFileIsWrittenAndRead) {
  launcher_ = {"setarch", "--uname-2.6"};  // Makes the kernel look old.
  const auto daemon = mount_in_foreground();
  const Descriptor writer = open_file(plain_ / "file", O_WRONLY | O_CREAT);
  const Descriptor reader = open_file(plain_ / "file", O_RDONLY);
  const Bytes data = seeded_bytes(256 * kKiB, 1);
  std::atomic<int> writes = 0;
  const std::jthread writing([&] {
    while (pwrite(writer.get(), data.data(), data.size(), 0) > 0) ++writes;
  });
  const std::jthread reading([&](const std::stop_token& stop) {
    Bytes buffer(data.size());
    while (!stop.stop_requested() && pread(reader.get(), buffer.data(), buffer.size(), 0) >= 0) {
      posix_fadvise(reader.get(), 0, 0, POSIX_FADV_DONTNEED);
    }
  });
  EXPECT_TRUE(eventually([&] { return writes > 20; }));
  kill(daemon->id(), SIGTERM);
  expect_closed_cleanly(*daemon);
}

TEST_F(LifecycleTest, UnmountSaysWhenABindMountKeepsTheVaultOpen) {
  mount();
  const Path bound = directory_ / "bound";
  fs::create_directory(bound);
  if (::mount(plain_.c_str(), bound.c_str(), nullptr, MS_BIND, nullptr) != 0) GTEST_SKIP() << "cannot bind a mount";
  expect_refusal(run_gpucryptfs({"unmount", plain_}), 3, "stays open");
  EXPECT_EQ(run_gpucryptfs({"unmount", bound}).status, 0);
}

TEST_F(LifecycleTest, UnmountOutlastsAShortLivedMountNamespace) {
  if (run({"unshare", "--mount", "true"}).status != 0) GTEST_SKIP() << "cannot make a mount namespace";
  mount();
  const Program sandbox({"unshare", "--mount", "sh", "-c", "echo inside; exec sleep 0.5"});
  ASSERT_TRUE(eventually([&] { return !sandbox.output().text().empty(); }));
  unmount();
}

TEST_F(LifecycleTest, UnmountsWhenIdleButNotWhileInUse) {
  const auto daemon = mount_in_foreground({"--idle", "1s"});
  const Path before = fs::current_path();
  fs::current_path(plain_);
  std::this_thread::sleep_for(1300ms);
  EXPECT_TRUE(mounted());
  fs::current_path(before);
  expect_closed_cleanly(*daemon);
}

TEST(MountOptionsTest, LaterOptionsWinAndIdleTimesHaveUnits) {
  MountOptions options;
  apply_mount_options("ro,,strict,rw,noexec,", options);
  EXPECT_TRUE(options.strict && !options.read_only && !options.allow_programs);
  EXPECT_EQ(parse_idle_limit("90s"), 90s);
  EXPECT_EQ(parse_idle_limit("30m"), 30min);
  EXPECT_EQ(parse_idle_limit("2d"), 48h);
  for (const char* bad : {"", "0", "-1", "m", "1.5h", "5ms", "366d", "99999999999999999999"}) {
    EXPECT_EQ(error_from([&] { parse_idle_limit(bad); }).failure(), Failure::usage) << bad;
  }
}

}  // namespace
}  // namespace gpucryptfs
