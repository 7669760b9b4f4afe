#include "engine/gpu_list.hpp"

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

std::vector<int> parse_gpu_list(std::string_view list) {
  constexpr size_t kMostGpus = 64;
  std::vector<int> gpus;
  for (const std::string& item : split(list, ',')) {
    const std::optional<uint8_t> number = to_number<uint8_t>(item);
    if (!number || gpus.size() == kMostGpus) {
      throw usage_error(quote(list) + " is not a list of GPUs; give their numbers with commas between, as 0,1");
    }
    gpus.push_back(*number);
  }
  return gpus;
}

}  // namespace gpucryptfs
