#include "daemon/process/service_manager.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/log.hpp"

namespace gpucryptfs {

// The protocol is one datagram, and stable, so it is not worth a dependency on libsystemd.
void report_readiness() {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (variable == nullptr) return;
  const std::string_view name = variable;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.empty() || name.size() > sizeof(address.sun_path)) return log_warning("$NOTIFY_SOCKET is no socket's name");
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
