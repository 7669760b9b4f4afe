// Standard output. It is not buffered, so a failed write throws at once and a fork repeats nothing.
#pragma once

#include <string_view>

namespace gpucryptfs {

void print(std::string_view text);

}  // namespace gpucryptfs
