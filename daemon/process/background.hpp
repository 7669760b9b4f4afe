// Becoming a daemon without losing the errors of start-up.
#pragma once

#include <functional>

namespace gpucryptfs {

using ReadyCallback = std::function<void()>;

// Runs `serve` in a child process, and returns once it has called `ready`, or throws what it threw before that.
// Until then the child shares the caller's terminal and descriptors, and may prompt; from then on it logs to syslog.
// Call this before any thread or Engine exists, since neither survives a fork.
void run_in_background(const std::function<void(const ReadyCallback& ready)>& serve);

}  // namespace gpucryptfs
