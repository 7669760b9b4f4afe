#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/cli/catalog.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kOpening = R"(.TH GPUCRYPTFS 1 "" gpucryptfs "User Commands"
.SH NAME
gpucryptfs \- an encrypted directory that mounts through FUSE, with AES and RSA on the GPU
.SH SYNOPSIS
.B gpucryptfs
.I COMMAND
.RI [ ARGUMENT ...]
.SH DESCRIPTION
A vault is a directory whose files and names are encrypted.
It can be mounted, read at any offset with no mount, and used for backups.
Every vault also opens on a machine with no GPU.
.PP
Options may follow the positional arguments.
Sizes take K, M, G or T, for powers of 1024.
A command that unlocks a vault prompts for the password, unless an option gives it.
.SH COMMANDS
)";

constexpr std::string_view kClosing = R"(.SH ENVIRONMENT
.TP
.B GPUCRYPTFS_ENGINE
The default of
.BR \-\-engine .
.SH EXIT STATUS
0 done, 1 failed, 2 wrong usage, 3 done in part, 4 damage found, 12 wrong password or key.
.SH SEE ALSO
.BR mount.fuse.gpucryptfs (8),
and the manual in
.IR share/doc/gpucryptfs .
)";

std::string roff(std::string_view text) {
  std::string escaped = "\\&";  // So that no line starts with a control character.
  for (const char letter : text) {
    switch (letter) {
      case '\\':
        escaped += "\\e";
        break;
      case '-':
        escaped += "\\-";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      case '~':
        escaped += "\\(ti";
        break;
      default:
        escaped += letter;
    }
  }
  return escaped;
}

std::string section_for(const CommandDescription& command) {
  std::string usage = command.help.name;
  std::string positionals;
  std::string options;
  for (const Parameter& parameter : command.parameters) {
    const std::string names = fmt::format("{}", fmt::join(parameter.names, ", "));
    if (parameter.positional()) usage += parameter.optional ? fmt::format(" [{}]", names) : fmt::format(" {}", names);
    (parameter.positional() ? positionals : options) +=
        fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(names), roff(parameter.placeholder), roff(parameter.help));
  }
  return fmt::format(".SS {}\n{}.\n{}.PP\nExample:\n.EX\n{}\n.EE\n", roff(usage), roff(command.help.summary),
                     positionals + options, roff(command.help.example));
}

}  // namespace

std::string manual_page(const std::vector<CommandDescription>& commands) {
  std::string page(kOpening);
  for (const CommandDescription& command : commands) page += section_for(command);
  return page.append(kClosing);
}

}  // namespace gpucryptfs
