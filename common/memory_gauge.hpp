// How much memory this process has held for GPU work, beyond CUDA's own.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpucryptfs {

// Thread-safe.
class MemoryGauge {
 public:
  void add(uint64_t bytes) {
    const uint64_t held = held_ += bytes;
    for (uint64_t peak = peak_; peak < held && !peak_.compare_exchange_weak(peak, held);) continue;
  }
  void remove(uint64_t bytes) { held_ -= bytes; }
  [[nodiscard]] uint64_t peak() const { return peak_; }

 private:
  std::atomic<uint64_t> held_ = 0;
  std::atomic<uint64_t> peak_ = 0;
};

// Host buffers are pinned while a GPU runs.
inline constinit MemoryGauge host_buffer_memory;
inline constinit MemoryGauge card_memory;

}  // namespace gpucryptfs
