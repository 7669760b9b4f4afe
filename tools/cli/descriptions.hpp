// What `generate` prints of all the commands.
#pragma once

#include "tools/cli/command.hpp"

namespace gpucryptfs {

// Only read their names and help. The command whose members they would set no longer exists.
inline std::vector<Parameter> parameters_of(const CommandEntry& entry) {
  Arguments arguments;
  entry.make(arguments);
  return std::move(arguments.parameters);
}

std::string manual_page();
std::string bash_completion();
std::string zsh_completion();

}  // namespace gpucryptfs
