#pragma once

#include "tools/cli/command.hpp"

namespace gpucryptfs {

// The chosen command, ready to run, or null once help or the version has been printed. Throws a usage error.
std::unique_ptr<Command> parse_command_line(int argc, const char* const* argv);

}  // namespace gpucryptfs
