// Abstract Unix sockets that carry whole messages. Any process in the network namespace can listen on any name.
#pragma once

#include <set>
#include <string>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// Neither it nor the clients that it accepts ever wait.
Descriptor listen_locally(std::string_view name);
// Empty if no client is waiting.
Descriptor accept_locally(const Descriptor& listener);
// Empty on failure. `flags` is 0 or SOCK_NONBLOCK.
Descriptor connect_locally(std::string_view name, int flags = 0);

// Whether the other end belongs to root or to this process's user, by the kernel's word.
bool peer_is_root_or_our_user(const Descriptor& socket);

// The names in use that start with `prefix`.
std::set<std::string> local_socket_names(std::string_view prefix);

}  // namespace gpucryptfs
