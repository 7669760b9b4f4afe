#include "gpu/dispatcher.hpp"

#include <fmt/format.h>

#include "common/log.hpp"

namespace gpucryptfs {
namespace {

// Starting CUDA takes about a quarter of a second, and an exit must wait for it. A job that has spent as long on
// batches that the GPU could have taken can at worst lose as much again.
constexpr std::chrono::nanoseconds kWorkBeforeStart = std::chrono::milliseconds(250);

GpuError error_with_advice(std::string_view cause) {
  return GpuError(fmt::format("cannot use the GPU: {}; pass --engine auto or --engine cpu to work without it", cause));
}

void warn_of_retirement(const GpuError& error) { log_warning(fmt::format("{}; going on with the CPU", error.what())); }

void start_generator(GpuBackend& gpu) {
  try {
    gpu.random().fill({});
  } catch (const NoiseError&) {  // NOLINT(bugprone-empty-catch): the alarm stands, for whoever needs noise
  } catch (const GpuError& error) {
    warn_of_retirement(error);
    throw;
  }
}

}  // namespace

Dispatcher::Dispatcher(EngineChoice choice, GpuStarter starter)
    : choice_(choice),
      starter_(std::move(starter)),
      reason_for_no_gpu_(choice == EngineChoice::cpu ? "the engine is cpu" : "no work has called for it yet") {
  if (choice == EngineChoice::gpu && !start_gpu()) throw error_with_advice(reason_for_no_gpu_);
}

bool Dispatcher::start_gpu() {
  if (choice_ != EngineChoice::cpu) start_once(GeneratorStart::at_first_use);
  return gpu_running();
}

void Dispatcher::start_gpu_in_background(GeneratorStart generator) {
  if (choice_ != EngineChoice::automatic) return;
  std::call_once(launched_, [&] { starting_ = std::jthread([this, generator] { start_once(generator); }); });
}

void Dispatcher::describe(EngineReport& report) const {
  const std::lock_guard lock(mutex_);
  if (const GpuBackend* gpu = running_) {
    report.gpu_name = gpu->name();
  } else {
    report.reason_for_no_gpu = reason_for_no_gpu_;
  }
}

void Dispatcher::start_once(GeneratorStart generator) {
  std::call_once(started_, [&] {
    set_reason("it is starting");
    try {
      backend_ = starter_(buffers_);
      buffers_.pin_with([this](MutableBytes memory) { return backend_->pin(memory); });
      if (generator == GeneratorStart::with_gpu) start_generator(*backend_);
      running_ = backend_.get();
    } catch (const std::exception& error) {
      set_reason(error.what());
    }
  });
}

void Dispatcher::note_missed_work(std::chrono::nanoseconds cpu_time) {
  missed_nanoseconds_ += cpu_time.count();
  if (missed_nanoseconds_ >= kWorkBeforeStart.count()) start_gpu_in_background(GeneratorStart::at_first_use);
}

void Dispatcher::retire_gpu(const GpuError& error) {
  if (choice_ == EngineChoice::gpu) throw error_with_advice(error.what());
  const std::lock_guard lock(mutex_);
  if (running_.exchange(nullptr) == nullptr) return;
  reason_for_no_gpu_ = error.what();
  warn_of_retirement(error);
}

void Dispatcher::set_reason(std::string reason) {
  const std::lock_guard lock(mutex_);
  reason_for_no_gpu_ = std::move(reason);
}

}  // namespace gpucryptfs
