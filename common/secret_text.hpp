// Text that holds a secret, as editors and shells on any system save it.
#pragma once

#include <optional>

#include "common/locked_memory.hpp"
#include "common/secret.hpp"

namespace gpucryptfs {

// Drops a byte-order mark, and converts the UTF-16 or UTF-32 that it announces. What is not Unicode stays so.
LockedBytes to_utf8(ByteView text);
// The same for text that holds no secret, and may be too large for locked memory.
Bytes public_text_to_utf8(ByteView text);

// Nothing if `utf8` is not UTF-8.
std::optional<LockedBytes> to_nfc(ByteView utf8);

}  // namespace gpucryptfs
