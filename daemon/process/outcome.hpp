// Success or an Error, passed from one process to another over a pipe or a socket.
#pragma once

#include <optional>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

// Nothing stands for success.
using Outcome = std::optional<Error>;

template <typename Action>
Outcome outcome_of(const Action& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(escape(error.what()));
  }
}

// A listener that has gone is no error, provided that SIGPIPE is ignored.
void send_outcome(int channel, const Outcome& outcome);

// If the channel closes with nothing sent, the outcome is `if_silent`.
Outcome receive_outcome(int channel, const Error& if_silent);

}  // namespace gpucryptfs
