#pragma once

#include <span>

#include "tools/cli/command.hpp"

namespace gpucryptfs {

// The chosen command, ready to run, or null once help or the version has been printed. Throws a usage error.
std::unique_ptr<Command> parse_command_line(int argc, const char* const* argv);

// The same for OpenSSL's style, which CLI11 cannot parse: a name of any length after one dash or two, a value after '='
// or in the next word whatever it looks like, and no positional arguments. `words` follow the command's name.
std::unique_ptr<Command> parse_in_openssl_style(const CommandEntry& entry, std::span<const char* const> words);

}  // namespace gpucryptfs
