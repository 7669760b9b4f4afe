// How `unmount` learns that the vault was closed, which happens when the mount is no longer there to ask.
//
// The daemon listens on an abstract Unix socket with a random name. A client connects, unmounts, and sends one byte.
// It gets an Outcome once the vault is closed, or at once if the filesystem lives on elsewhere. The socket takes no
// commands, and serves only root and the daemon's own user.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "common/descriptor.hpp"
#include "daemon/process/outcome.hpp"

namespace gpucryptfs {

// The daemon's end. One thread at a time may use it, but any may read the address.
class ClosingChannel {
 public:
  ClosingChannel();

  [[nodiscard]] const std::string& address() const { return address_; }

  // Looks after clients until something happens or `patience` ends. Returns false once `stop` is readable.
  bool attend(int stop, std::optional<std::chrono::milliseconds> patience, const std::function<bool()>& still_mounted);

  void announce(const Outcome& outcome);

 private:
  void accept_clients();

  std::string address_;
  Descriptor listener_;
  std::vector<Descriptor> clients_;
};

// Empty if the daemon is out of reach, as from another network namespace.
Descriptor connect_to_closing_channel(const std::string& address);

// Call after unmounting.
Outcome await_closing(const Descriptor& channel);

}  // namespace gpucryptfs
