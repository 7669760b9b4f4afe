#include "engine/gpu_list.hpp"

#include <charconv>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

std::vector<int> parse_gpu_list(std::string_view list) {
  constexpr size_t kMostGpus = 64;
  std::vector<int> gpus;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view item = list.substr(start, list.find(',', start) - start);
    uint8_t number = 0;
    const auto [end, error] = std::from_chars(item.begin(), item.end(), number);
    if (error != std::errc() || end != item.end() || gpus.size() == kMostGpus) {
      throw usage_error(quote(list) + " is not a list of GPUs; give their numbers with commas between, as 0,1");
    }
    gpus.push_back(number);
    start += item.size() + 1;
  }
  return gpus;
}

}  // namespace gpucryptfs
