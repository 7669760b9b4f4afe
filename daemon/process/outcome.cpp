#include "daemon/process/outcome.hpp"

#include <unistd.h>

#include <climits>

#include "common/bytes.hpp"

namespace gpucryptfs {

// A message is the exit status in one byte, then the error's text. At PIPE_BUF bytes or less it travels whole.

void send_outcome(int channel, const Outcome& outcome) {
  std::string message(1, outcome ? static_cast<char>(outcome->failure()) : '\0');
  if (outcome) message += outcome->what();
  TEMP_FAILURE_RETRY(write(channel, message.data(), std::min<size_t>(message.size(), PIPE_BUF)));
}

Outcome receive_outcome(int channel, const Error& if_silent) {
  std::array<char, PIPE_BUF> message{};
  const ssize_t size = TEMP_FAILURE_RETRY(read(channel, message.data(), message.size()));
  if (size <= 0) return if_silent;
  if (message[0] == 0) return std::nullopt;
  return Error(std::string(message.data() + 1, size - 1), static_cast<Failure>(message[0]));
}

}  // namespace gpucryptfs
