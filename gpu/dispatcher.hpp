// Starts the GPU when it is worth it, chooses a side for each batch, and retires a GPU that fails.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "gpu/backend.hpp"
#include "gpu/engine.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {

// Thread-safe.
class Dispatcher {
 public:
  Dispatcher(EngineChoice choice, GpuStarter starter);

  [[nodiscard]] EngineChoice choice() const { return choice_; }
  HostBuffers& buffers() { return buffers_; }

  // As Engine's.
  bool start_gpu();
  void start_gpu_in_background(GeneratorStart generator);
  [[nodiscard]] bool gpu_running() const { return running_ != nullptr; }
  // Fills in the report's gpu_name and reason_for_no_gpu.
  void describe(EngineReport& report) const;

  // Offers work to the GPU, by calling `work` with its backend. Returns false if the CPU is to do it instead.
  // `worthwhile`: the batch repays a round trip to the card. `cpu_time`: about how long one core would take.
  template <typename Work>
  bool try_gpu(bool worthwhile, std::chrono::nanoseconds cpu_time, Work work) {
    if (choice_ != EngineChoice::gpu && !worthwhile) return false;
    GpuBackend* gpu = running_;
    if (gpu == nullptr) {
      note_missed_work(cpu_time);
      return false;
    }
    try {
      work(*gpu);
      return true;
    } catch (const GpuError& error) {
      retire_gpu(error);
    } catch (const Error& error) {
      // A size that the card does not take may suit the CPU.
      if (choice_ == EngineChoice::gpu || error.failure() != Failure::usage) throw;
    }
    return false;
  }

 private:
  void start_once(GeneratorStart generator);
  void note_missed_work(std::chrono::nanoseconds cpu_time);
  // Throws if the choice is `gpu`.
  void retire_gpu(const GpuError& error);
  void set_reason(std::string reason);

  const EngineChoice choice_;
  const GpuStarter starter_;
  HostBuffers buffers_;
  std::once_flag started_;
  std::unique_ptr<GpuBackend> backend_;  // Kept after it fails, since other threads may still be in it.
  std::atomic<GpuBackend*> running_ = nullptr;
  std::atomic<int64_t> missed_nanoseconds_ = 0;

  mutable std::mutex mutex_;  // Guards `reason_for_no_gpu_`.
  std::string reason_for_no_gpu_;

  std::once_flag launched_;
  std::jthread starting_;  // Last, so that it is joined first.
};

}  // namespace gpucryptfs
