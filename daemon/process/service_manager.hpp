#pragma once

namespace gpucryptfs {

// Tells systemd that the service is ready, if it has asked to be told ($NOTIFY_SOCKET). A failure is only logged.
void report_readiness();

}  // namespace gpucryptfs
