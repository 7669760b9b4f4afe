#include "tools/cli/output.hpp"

#include <unistd.h>

#include "common/descriptor.hpp"

namespace gpucryptfs {

void print(std::string_view text) { write_fully(STDOUT_FILENO, bytes_of(text), "standard output"); }

}  // namespace gpucryptfs
