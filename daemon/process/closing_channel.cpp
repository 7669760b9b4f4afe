#include "daemon/process/closing_channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <climits>

#include "common/local_socket.hpp"
#include "common/random.hpp"

namespace gpucryptfs {
namespace {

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
    : address_("gpucryptfs/" + to_hex(kernel_random<std::array<uint8_t, 16>>())), listener_(listen_locally(address_)) {}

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
  while (Descriptor client = accept_locally(listener_)) {
    if (peer_is_root_or_our_user(client)) clients_.push_back(std::move(client));
  }
}

Descriptor connect_to_closing_channel(const std::string& address) { return connect_locally(address); }

Outcome await_closing(const Descriptor& channel) {
  send(channel.get(), "?", 1, MSG_NOSIGNAL);  // Fails if the outcome is already here.
  return receive_outcome(channel.get(), Error("unmounted, but the daemon ended without saying that the vault is "
                                              "closed; see the system log"));
}

}  // namespace gpucryptfs
