// OpenSSL's style of command line, which CLI11 cannot parse: a name of any length after one dash or two, a value
// after '=' or in the next word whatever it looks like, and no positional arguments.
#pragma once

#include <span>

#include "tools/cli/command.hpp"

namespace gpucryptfs {

// `words` follow the command's name. Null once help has been printed. Throws a usage error.
std::unique_ptr<Command> parse_in_openssl_style(const CommandEntry& entry, std::span<const char* const> words);

}  // namespace gpucryptfs
