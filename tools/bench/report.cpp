#include "tools/bench/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/cores.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

std::string with_threads(std::string_view name, size_t threads) {
  return fmt::format("{}, {}", name, counted(threads, "thread", "threads"));
}

bool note_hardware(Engine& engine, BenchReport& report) {
  const bool has_gpu = engine.start_gpu();
  const EngineReport found = engine.report();
  report.note("gpu", has_gpu ? found.gpu_name : "none: " + found.reason_for_no_gpu);
  report.note("cores", std::to_string(usable_cores()));
  return has_gpu;
}

bool is_chosen(const std::vector<std::string>& chosen, std::string_view key) {
  return chosen.empty() || std::ranges::count(chosen, key) > 0;
}

void check_choice(std::string_view what, const std::vector<std::string>& chosen,
                  const std::vector<std::string>& known) {
  for (const std::string& key : chosen) {
    if (std::ranges::count(known, key) > 0) continue;
    throw usage_error(fmt::format("unknown {} {}; choose from {}", what, quote(key), fmt::join(known, ", ")));
  }
}

}  // namespace gpucryptfs
