// The threads that take requests from the kernel and answer them.
//
// libfuse's own loop lets all its threads wait in read(), where the kernel wakes them in turn, so each request finds a
// cold one. Here they wait in epoll, which wakes the one that came last. And since waking a thread takes longer than
// most small requests do, the thread that has answered one polls a moment for the next.
// These threads are not the executor's, because they live as long as the mount and must block the stop signals.
#pragma once

#include <chrono>
#include <csignal>
#include <functional>

struct fuse_session;

#include "common/interruption.hpp"

namespace gpucryptfs {

class Pipeline;

// Beyond these, a small cached read would wait in the kernel behind others' read-ahead. The default is 12.
inline constexpr unsigned kBackgroundRequests = 1024;

// Returns when the filesystem is unmounted, or a stop signal has come and `on_signal` has returned. Requests are
// received into the buffers of `pipeline`, unless it is null.
void serve_requests(fuse_session* session, Pipeline* pipeline, std::chrono::microseconds poll_time,
                    const std::function<void()>& on_signal);

// From now on, each of kStopSignals ends `serve_requests`, even if it comes before that call.
void catch_stop_signals();

}  // namespace gpucryptfs
