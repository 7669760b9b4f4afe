#include "tools/bench/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/text.hpp"

namespace gpucryptfs {

void BenchReport::add_medians(size_t rounds, const std::function<void(BenchReport& round)>& measure) {
  BenchReport round{.on_figure = on_figure};
  for (size_t i = 0; i < rounds; ++i) measure(round);
  const size_t count = round.figures.size() / rounds;
  std::vector<std::vector<double>> values(count);
  for (size_t i = 0; i < round.figures.size(); ++i) values[i % count].push_back(round.figures[i].value);
  for (size_t i = 0; i < count; ++i) {
    // Figures of one name stay together, for comparison.
    const auto namesake = std::ranges::find(figures.rbegin(), figures.rend(), round.figures[i].name, &Figure::name);
    figures.insert(namesake == figures.rend() ? figures.end() : namesake.base(), round.figures[i])->value =
        median(values[i]);
  }
}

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

void check_result(bool is_right, std::string_view what) {
  if (is_right) return;
  throw Error(fmt::format("{} gave a wrong result; do not use this machine for a vault, and report the problem", what));
}

}  // namespace gpucryptfs
