#pragma once

#include <thread>

#include "daemon/fuse/session.hpp"
#include "daemon/process/closing_channel.hpp"

namespace gpucryptfs {

// Serves the clients of the closing channel and unmounts an idle mount, for as long as a session lasts.
// It has a thread of its own because it sleeps in poll for all that time, and the executor may have none to spare.
class Supervisor {
 public:
  Supervisor(const Filesystem& fs, const Session& session, ClosingChannel& channel);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

 private:
  void run();
  // Returns how long to wait before trying again.
  std::chrono::milliseconds unmount_if_idle(std::chrono::seconds limit);

  const Filesystem& fs_;
  const Session& session_;
  ClosingChannel& channel_;
  Descriptor stop_;
  std::thread thread_;
};

}  // namespace gpucryptfs
