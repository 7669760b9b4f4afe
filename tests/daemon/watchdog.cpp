#include "tests/daemon/watchdog.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/log.hpp"
#include "daemon/process/outcome.hpp"
#include "daemon/process/unmount.hpp"
#include "storage/mount_table.hpp"

namespace gpucryptfs {
namespace {

constexpr int kPatienceMilliseconds = 120'000;

void stand_guard(int from_test, const std::string& prefix) {
  setsid();  // Outlives a Ctrl-C.
  pid_t daemon = 0;
  pollfd watched{from_test, POLLIN};
  while (poll(&watched, 1, kPatienceMilliseconds) > 0 && read(from_test, &daemon, sizeof(daemon)) > 0) {
  }
  for (const VaultMount& mount : mounted_vaults()) {
    if (!mount.mount_point.native().starts_with(prefix)) continue;
    if (daemon != 0) kill(std::exchange(daemon, 0), SIGKILL);
    detach_mount(mount.mount_point, Detach::lazily);
  }
}

}  // namespace

Watchdog::Watchdog(const std::filesystem::path& directory) {
  const std::string prefix = std::filesystem::canonical(directory) / "";
  std::array<int, 2> ends{};
  check_os(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  const Descriptor from_test(ends[0]);
  to_watchdog_ = Descriptor(ends[1]);
  id_ = check_os(fork(), "cannot start the watchdog");
  if (id_ != 0) return;
  to_watchdog_ = Descriptor();
  if (const Outcome failure = outcome_of([&] { stand_guard(from_test.get(), prefix); })) log_error(failure->what());
  _exit(0);
}

Watchdog::~Watchdog() {
  to_watchdog_ = Descriptor();
  waitpid(id_, nullptr, 0);
}

void Watchdog::watch(pid_t daemon) {
  write_fully(to_watchdog_.get(), {reinterpret_cast<const uint8_t*>(&daemon), sizeof(daemon)}, "to the watchdog");
}

}  // namespace gpucryptfs
