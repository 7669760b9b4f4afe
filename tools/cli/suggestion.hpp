#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpucryptfs {

// The known name that `typed` most likely means. A name of two words, as "key add", is also found by its last word.
std::optional<std::string> likely_meant(std::string_view typed, const std::vector<std::string>& known);

}  // namespace gpucryptfs
