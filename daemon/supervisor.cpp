#include "daemon/supervisor.hpp"

#include <sys/eventfd.h>

#include "common/log.hpp"
#include "daemon/process/unmount.hpp"

namespace gpucryptfs {

Supervisor::Supervisor(const Filesystem& fs, const Session& session, ClosingChannel& channel)
    : fs_(fs),
      session_(session),
      channel_(channel),
      stop_(check_os(eventfd(0, EFD_CLOEXEC), "cannot make an event")),
      thread_([this] {
        if (const Outcome failure = outcome_of([this] { run(); })) log_error(failure->what());
      }) {}

Supervisor::~Supervisor() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Supervisor::run() {
  std::optional<std::chrono::milliseconds> patience = fs_.options.idle_limit;
  while (channel_.attend(stop_.get(), patience, [this] { return session_.connected(); })) {
    if (fs_.options.idle_limit) patience = unmount_if_idle(*fs_.options.idle_limit);
  }
}

std::chrono::milliseconds Supervisor::unmount_if_idle(std::chrono::seconds limit) {
  const auto left = fs_.last_use.load() + limit - std::chrono::steady_clock::now();
  if (left.count() > 0) return std::chrono::ceil<std::chrono::milliseconds>(left);
  if (!session_.on_mount_point()) return limit;

  // Only the kernel knows of working directories and mappings, and it refuses while there are any.
  const Outcome failure = outcome_of([this] { detach_mount(session_.mount_point(), Detach::if_unused); });
  if (!failure) log_note("unmounted " + quote(session_.mount_point().native()) + ", which was idle");
  if (failure && failure->error_number() != EBUSY) log_warning(failure->what());
  return limit;
}

}  // namespace gpucryptfs
