// Messages for the user or the administrator. They go to standard error until log_to_syslog is called.
// Pass names through `quote` first, and never log a key or a file's contents.
#pragma once

#include <string_view>

namespace gpucryptfs {

void log_note(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

void log_to_syslog();

}  // namespace gpucryptfs
