// Passwords as OpenSSL reads them: bytes, with no normalisation. A vault's passwords follow other rules.
#pragma once

#include <string_view>

#include "common/error.hpp"
#include "common/locked_memory.hpp"

namespace gpucryptfs::enc {

// `source` is the value of -pass. Nothing after the password's line is taken from a stream. A password that
// `is_new` is refused if it is cut at a zero byte, or is empty without being given as "pass:".
LockedBytes read_password(std::string_view source, bool is_new);

Error empty_password(std::string_view source);

// On the controlling terminal, since standard input may carry the data.
LockedBytes ask_for_password(bool twice);

}  // namespace gpucryptfs::enc
