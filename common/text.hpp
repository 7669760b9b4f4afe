// Bytes as text, and the operations on text that the standard library lacks.
#pragma once

#include <charconv>
#include <optional>
#include <string>

#include "common/bytes.hpp"

namespace gpucryptfs {

// Lower case. The decoders accept only what the encoders write, in either case, so bytes have one spelling.
std::string to_hex(ByteView bytes);
std::optional<Bytes> from_hex(std::string_view text);
// RFC 4648's alphabet, with no padding.
std::string to_base32(ByteView bytes);
std::optional<Bytes> from_base32(std::string_view text);

// Makes a name safe for a terminal, a log or JSON: valid UTF-8 stays, while backslashes, control and direction
// characters, and bytes that are not UTF-8 become \\ and \xNN.
std::string escape(std::string_view name);
// The same in single quotes, for messages.
std::string quote(std::string_view name);
// A path as one argument of a command that is safe to show and to paste into a shell.
std::string shell_word(const std::string& path);
// "gpucryptfs COMMAND PATH" in quotes, for a message that suggests it.
std::string quote_command(std::string_view command, const std::string& path);

// Empty parts are kept, so there is always one more than there are separators.
std::vector<std::string> split(std::string_view text, char separator);
std::string replace_all(std::string text, char letter, std::string_view replacement);
// Of ASCII letters only, whatever the locale.
std::string to_lower_case(std::string_view text);
std::string to_upper_case(std::string_view text);
// As "1 file" or "2 files".
std::string counted(uint64_t count, std::string_view one, std::string_view many);

// Nothing unless the whole text is a decimal number that fits.
template <std::integral Number>
std::optional<Number> to_number(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace gpucryptfs
