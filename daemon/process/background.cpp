#include "daemon/process/background.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "common/descriptor.hpp"
#include "common/log.hpp"
#include "daemon/process/outcome.hpp"

namespace gpucryptfs {
namespace {

// The daemon must close these, since its caller may be waiting for the end of a pipe among them. Our own descriptors
// are all close-on-exec, which tells them apart.
std::vector<Descriptor> inherited_descriptors() {
  std::vector<Descriptor> inherited;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int number = std::stoi(entry.path().filename());
    if (number > STDERR_FILENO && fcntl(number, F_GETFD) == 0) inherited.emplace_back(number);
  }
  return inherited;
}

void leave_caller() {
  prctl(PR_SET_PDEATHSIG, 0);
  check_os(setsid(), "cannot leave the terminal");
  const Descriptor null(check_os(open("/dev/null", O_RDWR | O_CLOEXEC), "cannot open /dev/null"));
  log_to_syslog();
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);
}

[[noreturn]] void be_the_child(Descriptor parent, const std::function<void(const ReadyCallback&)>& serve) {
  std::signal(SIGPIPE, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGTERM);  // Until it is ready, stopping the command stops the daemon.
  const Outcome failure = outcome_of([&] {
    std::vector<Descriptor> inherited = inherited_descriptors();  // Kept for now: a password may come through one.
    serve([&] {
      inherited.clear();
      leave_caller();
      send_outcome(parent.get(), std::nullopt);
      parent = Descriptor();
    });
  });
  if (failure && parent) send_outcome(parent.get(), failure);
  if (failure && !parent) log_error(failure->what());
  _exit(failure ? static_cast<int>(failure->failure()) : 0);
}

}  // namespace

void run_in_background(const std::function<void(const ReadyCallback& ready)>& serve) {
  std::array<int, 2> ends{};
  check_os(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  Descriptor from_child(ends[0]);
  Descriptor to_parent(ends[1]);

  std::fflush(nullptr);
  const pid_t child = check_os(fork(), "cannot start the daemon");
  if (child == 0) {
    from_child = Descriptor();
    be_the_child(std::move(to_parent), serve);
  }

  to_parent = Descriptor();
  const Error died("the daemon died as it started; mount with -f to see why");
  if (const Outcome failure = receive_outcome(from_child.get(), died)) {
    waitpid(child, nullptr, 0);
    throw Error(*failure);
  }
}

// The protocol is one datagram, and stable, so it is not worth a dependency on libsystemd.
void report_readiness() {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (variable == nullptr) return;
  const std::string_view name = variable;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.empty() || name.size() > sizeof(address.sun_path))
    return log_warning("$NOTIFY_SOCKET is not a valid socket name, so systemd is not told that the mount is ready");
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = 0;

  constexpr std::string_view kReady = "READY=1";
  const Descriptor channel(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!channel || sendto(channel.get(), kReady.data(), kReady.size(), MSG_NOSIGNAL,
                         reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + name.size()) < 0) {
    log_warning(os_error("cannot tell the service manager that the mount is ready").what());
  }
}

}  // namespace gpucryptfs
