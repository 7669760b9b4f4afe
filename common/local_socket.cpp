#include "common/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <fstream>

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

Descriptor new_socket(int flags) {
  return Descriptor(check_os(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0), "cannot make a socket"));
}

// Calls `bind` or `connect`. The leading zero byte makes the address abstract.
int use_address(decltype(connect) call, const Descriptor& socket, std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + 1 + length);
}

}  // namespace

Descriptor listen_locally(std::string_view name) {
  Descriptor listener = new_socket(SOCK_NONBLOCK);
  check_os(use_address(bind, listener, name), "cannot name a socket");
  check_os(listen(listener.get(), SOMAXCONN), "cannot listen on a socket");
  return listener;
}

Descriptor accept_locally(const Descriptor& listener) {
  return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

Descriptor connect_locally(std::string_view name, int flags) {
  Descriptor channel = new_socket(flags);
  return use_address(connect, channel, name) == 0 ? std::move(channel) : Descriptor();
}

bool peer_is_root_or_our_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == 0 || peer.uid == geteuid());
}

std::set<std::string> local_socket_names(std::string_view prefix) {
  const std::string start = " @" + std::string(prefix);
  std::set<std::string> names;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    if (const size_t found = line.find(start); found != std::string::npos) names.insert(line.substr(found + 2));
  }
  return names;
}

}  // namespace gpucryptfs
