// Bytes as text.
#pragma once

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

}  // namespace gpucryptfs
