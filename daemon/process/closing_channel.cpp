#include "daemon/process/closing_channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <climits>

#include "common/random.hpp"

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

bool is_root_or_our_user(const Descriptor& client) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == 0 || peer.uid == geteuid());
}

// Every new mount namespace holds a copy of the mount, and many last only a moment.
bool stops_soon(int stop) {
  constexpr int kGraceMilliseconds = 3000;
  pollfd watched{stop, POLLIN};
  return poll(&watched, 1, kGraceMilliseconds) > 0;
}

// False if the client has gone.
bool take_question(const Descriptor& client) {
  char question = 0;
  return recv(client.get(), &question, 1, MSG_DONTWAIT) > 0;
}

}  // namespace

ClosingChannel::ClosingChannel()
    : address_("gpucryptfs/" + to_hex(kernel_random<std::array<uint8_t, 16>>())), listener_(new_socket(SOCK_NONBLOCK)) {
  check_os(use_address(bind, listener_, address_), "cannot name a socket");
  check_os(listen(listener_.get(), SOMAXCONN), "cannot listen on a socket");
}

bool ClosingChannel::attend(int stop, std::optional<std::chrono::milliseconds> patience,
                            const std::function<bool()>& still_mounted) {
  std::vector<pollfd> watched;
  watched.reserve(clients_.size() + 2);
  for (const Descriptor& client : clients_) watched.push_back({client.get(), POLLIN});
  watched.push_back({listener_.get(), POLLIN});
  watched.push_back({stop, POLLIN});
  poll(watched.data(), watched.size(), patience ? std::clamp<int64_t>(patience->count(), 0, INT_MAX) : -1);

  for (size_t i = 0; i < clients_.size(); ++i) {
    if (watched[i].revents == 0) continue;
    if (!take_question(clients_[i])) {
      clients_[i] = Descriptor();
    } else if (still_mounted() && !stops_soon(stop) && still_mounted()) {
      send_outcome(clients_[i].get(), Error("unmounted, but the vault stays open through a bind mount or in another "
                                            "mount namespace; unmount it there too",
                                            Failure::partial));
    }
  }
  std::erase_if(clients_, [](const Descriptor& client) { return !client; });
  accept_clients();
  return watched.back().revents == 0;
}

void ClosingChannel::announce(const Outcome& outcome) {
  accept_clients();
  for (const Descriptor& client : clients_) {
    // Closing a socket with a question unread would give the client ECONNRESET ahead of the outcome.
    shutdown(client.get(), SHUT_RD);
    take_question(client);
    send_outcome(client.get(), outcome);
  }
  clients_.clear();
}

void ClosingChannel::accept_clients() {
  while (Descriptor client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (is_root_or_our_user(client)) clients_.push_back(std::move(client));
  }
}

Descriptor connect_to_closing_channel(const std::string& address) {
  Descriptor channel = new_socket(0);
  return use_address(connect, channel, address) == 0 ? std::move(channel) : Descriptor();
}

Outcome await_closing(const Descriptor& channel) {
  send(channel.get(), "?", 1, MSG_NOSIGNAL);  // Fails if the outcome is already here.
  return receive_outcome(channel.get(), Error("unmounted, but the daemon ended without saying that the vault is "
                                              "closed; see the system log"));
}

}  // namespace gpucryptfs
