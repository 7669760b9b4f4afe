// Times as users type them. Both functions throw a usage error for text that could mean several things.
#pragma once

#include <ctime>
#include <string>

namespace gpucryptfs {

// An ISO 8601 calendar date, with or without a time. With no offset from UTC, it is local time.
timespec parse_time(const std::string& text);
// In seconds.
time_t parse_delay(const std::string& text);

}  // namespace gpucryptfs
