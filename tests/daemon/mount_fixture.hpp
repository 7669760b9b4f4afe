// Real mounts through the real program: $GPUCRYPTFS_PROGRAM, else the one beside this test, else the one on PATH.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <functional>
#include <set>

#include "daemon/process/program.hpp"
#include "daemon/process/status.hpp"
#include "tests/daemon/watchdog.hpp"
#include "tests/support/temporary_directory.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {

using Path = std::filesystem::path;
using Words = std::vector<std::string>;

struct Variant {
  std::string engine = "cpu";
  std::string cipher = "aes-256-gcm";
  std::string writes{};  // A mount option. Empty leaves it to the kernel's version.
};

struct Finished {
  int status = 0;
  std::string output;
  std::string errors;
};

std::string program_path();
Finished run(const Words& command);
Finished run_gpucryptfs(Words arguments);
bool machine_has_gpu();

// Each test starts with a new vault, not yet mounted, and ends by unmounting it cleanly.
class VaultFixture : public testing::Test {
 protected:
  // With the engine that $GPUCRYPTFS_TEST_ENGINE names, if any.
  [[nodiscard]] virtual Variant variant() const;
  void SetUp() override;
  void TearDown() override;

  // With the password, and the variant's engine unless `arguments` names one.
  [[nodiscard]] Words unlocking(Words arguments) const;
  [[nodiscard]] Words mount_command(const Words& more = {}) const;

  // These throw unless the command succeeds.
  void mount(const Words& more = {});
  void unmount();
  void remount(const Words& more = {});
  [[nodiscard]] std::unique_ptr<Program> mount_in_foreground(const Words& more = {});

  [[nodiscard]] bool mounted() const;
  [[nodiscard]] MountStatus status() const { return query_status(mount_at(plain_)); }
  // Call while mounted.
  [[nodiscard]] Path stored_path_of(const Path& plain_file) const;

  // A command through which `mount_command` starts the program.
  Words launcher_;
  TemporaryDirectory directory_;
  Watchdog watchdog_{directory_.path()};
  // With characters that mount options and the mount table must escape.
  const Path vault_ = directory_ / "the vault,\\1";
  const Path plain_ = directory_ / "plain files";
  const Path password_file_ = directory_ / "password";
};

// Starts mounted.
class MountedFixture : public VaultFixture {
 protected:
  void SetUp() override;
};

// Runs for each variant.
class MountTest : public MountedFixture, public testing::WithParamInterface<Variant> {
 protected:
  [[nodiscard]] Variant variant() const override { return GetParam(); }
};

// These throw an Error with the errno of the call that failed.
Descriptor open_file(const Path& path, int flags, mode_t mode = 0644);
struct stat attributes_of(const Path& path);
Bytes read_at(const Descriptor& file, uint64_t offset, size_t length);
void write_at(const Descriptor& file, uint64_t offset, ByteView data);
std::string read_text(const Path& path);
std::set<std::string> names_in(const Path& directory);

// Of a system call, or 0 if it succeeded.
inline int errno_of(ssize_t result) { return result < 0 ? errno : 0; }

// Whether `condition` comes true within half a minute.
bool eventually(const std::function<bool()>& condition);

}  // namespace gpucryptfs
