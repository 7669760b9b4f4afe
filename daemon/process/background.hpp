// How the daemon tells whoever started it that the mount is ready, or why it failed.
#pragma once

#include <functional>

namespace gpucryptfs {

using ReadyCallback = std::function<void()>;

// Runs `serve` in a child process, and returns once it has called `ready`, or throws what it threw before that.
// Until then the child shares the caller's terminal and descriptors, and may prompt; from then on it logs to syslog.
// Call this before any thread or Engine exists, since neither survives a fork.
void run_in_background(const std::function<void(const ReadyCallback& ready)>& serve);

// Tells systemd that the service is ready, if it has asked to be told ($NOTIFY_SOCKET). A failure is only logged.
void report_readiness();

}  // namespace gpucryptfs
