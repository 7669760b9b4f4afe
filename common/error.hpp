// The one exception type. Its message is a single line for the user: the cause, then what to do.
#pragma once

#include <cerrno>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include "common/mutex.hpp"

namespace gpucryptfs {

// The values are the program's exit statuses, and are never reused.
enum class Failure {
  failed = 1,
  usage = 2,
  partial = 3,
  damage = 4,
  wrong_key = 12,
};

class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, Failure failure = Failure::failed, int error_number = EIO)
      : std::runtime_error(message), failure_(failure), error_number_(error_number) {}

  [[nodiscard]] Failure failure() const { return failure_; }
  // What a filesystem call reports for this error.
  [[nodiscard]] int error_number() const { return error_number_; }
  // The same failure with another message.
  [[nodiscard]] Error reworded(const std::string& message) const { return Error(message, failure_, error_number_); }

 private:
  Failure failure_;
  int error_number_;
};

// "<action>: <the system's words for error_number>"
Error os_error(std::string_view action, int error_number = errno);

// Stored data that fails a check: EIO through a mount.
inline Error damage_error(const std::string& message) { return Error(message, Failure::damage); }
inline Error usage_error(const std::string& message) { return Error(message, Failure::usage, EINVAL); }

inline bool is_lack_of_room(int error_number) { return error_number == ENOSPC || error_number == EDQUOT; }

// Passes on a system call's result, or throws errno if it is negative.
template <typename Result>
Result check_os(Result result, std::string_view action) {
  if (result < 0) throw os_error(action);
  return result;
}

// Throws "<action>: <OpenSSL's latest error>" unless `result` is positive.
void check_openssl(int result, std::string_view action);

// Runs `action`, and returns what it throws, or null. The caller holds whatever locks that needs.
std::exception_ptr thrown_by(const auto& action) LOCKS_UNCHECKED {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

// Returns what `read` does, or nothing if it finds damage. Other errors pass through.
auto unless_damaged(const auto& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    if (error.failure() != Failure::damage) throw;
    return std::nullopt;
  }
}

}  // namespace gpucryptfs
