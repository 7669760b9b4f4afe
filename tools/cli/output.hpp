// Standard output. It is not buffered, so a failed write throws at once and a fork repeats nothing.
#pragma once

#include <string_view>

namespace gpucryptfs {

void print(std::string_view text);

// Prints `secret`, which must need no escaping, where `text` has secrets_place(). This keeps it in locked memory.
void print_with_secret(std::string_view text, std::string_view secret);
// Random, so that no name in the text can be taken for it.
std::string_view secrets_place();

}  // namespace gpucryptfs
