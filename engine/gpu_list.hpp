#pragma once

#include <string_view>
#include <vector>

namespace gpucryptfs {

// CUDA's numbers of cards, as "0,2", for EngineOptions::gpus. A card named twice acts as two. Anything else throws a
// usage error.
std::vector<int> parse_gpu_list(std::string_view list);

}  // namespace gpucryptfs
