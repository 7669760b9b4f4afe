#include "tools/enc/password.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/log.hpp"
#include "common/secret.hpp"
#include "common/text.hpp"
#include "tools/cli/prompt.hpp"

namespace gpucryptfs::enc {
namespace {

constexpr size_t kLongestLine = 1023;

LockedBytes secret_of(std::string_view text) { return {text.begin(), text.end()}; }

// OpenSSL reads a C string of bounded length and removes a line feed, but not a carriage return.
LockedBytes read_line(int source, const std::string& what, bool is_new) {
  LockedBytes line;
  uint8_t byte = 0;
  while (line.size() < kLongestLine && byte != '\n' && read_fully(source, {&byte, 1}, what) == 1) line.push_back(byte);
  if (line.empty() || line.front() == 0) throw usage_error(what + " holds no password; put one on its first line");

  if (const auto zero = std::ranges::find(line, 0); zero != line.end()) {
    if (is_new) {
      throw usage_error("as in OpenSSL, the password would end at the first zero byte of " + what +
                        "; save it as UTF-8, or write a binary key in base64");
    }
    line.erase(zero, line.end());
    log_warning("as in OpenSSL, the password ends at the first zero byte of " + what + "; is it UTF-16 or binary?");
  } else if (line.back() == '\n') {
    line.pop_back();
  } else if (line.size() == kLongestLine) {
    log_warning("as in OpenSSL, only the first 1023 bytes of " + what + " count");
  }
  if (!line.empty() && line.back() == '\r') {
    log_warning("as in OpenSSL, the carriage return that ends the line in " + what + " is part of the password");
  }
  return line;
}

LockedBytes from_file(const std::string& path, bool is_new) {
  const std::string what = "the password file " + quote(path);
  return read_line(open_or_throw(path, O_RDONLY, what).get(), what, is_new);
}

LockedBytes from_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) throw usage_error("the variable " + quote(name) + " is not set; export the password in it");
  return secret_of(value);
}

LockedBytes from_descriptor(std::string_view digits, bool is_new) {
  const int number = to_number<int>(digits).value_or(-1);
  if (number < 0) throw usage_error("-pass fd: takes the number of an open descriptor, not " + quote(digits));
  return read_line(number, "descriptor " + std::to_string(number), is_new);
}

LockedBytes ask(int terminal, std::string_view question) {
  const HiddenPrompt prompt(question, terminal);
  return read_line(terminal, "the terminal", false);
}

LockedBytes from_source(std::string_view source, bool is_new) {
  const std::string_view value = source.substr(source.find(':') + 1);
  if (source.starts_with("pass:")) return secret_of(value);
  if (source.starts_with("file:")) return from_file(std::string(value), is_new);
  if (source.starts_with("env:")) return from_variable(std::string(value));
  if (source.starts_with("fd:")) return from_descriptor(value, is_new);
  if (source == "stdin") return read_line(STDIN_FILENO, "standard input", is_new);
  // The value is left out, since it is likely the password itself.
  throw usage_error("-pass takes pass:PASSWORD, file:PATH, env:NAME, fd:NUMBER or stdin");
}

}  // namespace

LockedBytes read_password(std::string_view source, bool is_new) {
  LockedBytes password = from_source(source, is_new);
  const bool is_blank = password.empty() || text_of(password) == "\r";
  if (is_new && is_blank && !source.starts_with("pass:")) throw empty_password(quote(source));
  return password;
}

Error empty_password(std::string_view source) {
  return usage_error("the password from " + std::string(source) + " is empty; give one, or -pass pass: if you mean it");
}

LockedBytes ask_for_password(bool twice) {
  const Descriptor terminal(open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!terminal) throw usage_error("there is no terminal to ask for a password on; give -pass, or -K and -iv");
  LockedBytes password = ask(terminal.get(), "Password: ");
  if (password.empty()) throw usage_error("the password is empty; type one, or give -pass pass: if you mean it");
  if (twice && !equal_in_constant_time(password, ask(terminal.get(), "Repeat the password: "))) {
    throw Error("the two passwords differ; try again");
  }
  return password;
}

}  // namespace gpucryptfs::enc
