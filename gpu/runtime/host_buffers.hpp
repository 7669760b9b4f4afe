#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "gpu/runtime/host_buffer.hpp"

namespace gpucryptfs {

// Where kernels see a range of host memory, which stays pinned for as long as this is held.
using Pin = std::shared_ptr<uint8_t>;
// Throws a GpuError if it cannot pin the memory.
using Pinner = std::function<Pin(MutableBytes)>;

// Hands out buffers, and knows which are pinned. It outlives them. Thread-safe.
class HostBuffers {
 public:
  std::unique_ptr<HostBuffer> allocate(size_t size, PinTime pin_time = PinTime::with_gpu_running);

  // Pins every buffer, present and to come, at its time. One that cannot be pinned stays ordinary memory.
  void pin_with(Pinner pinner);

  // Where kernels see `range`, or null unless it lies within one pinned buffer. It counts as a use by the GPU,
  // so it may pin, and with that change this thread's current device.
  [[nodiscard]] uint8_t* mapped(ByteView range) const;

 private:
  class Buffer;
  struct Entry {
    MutableBytes pages;
    PinTime pin_time;
    mutable bool was_tried = false;
    mutable Pin pin{};
  };

  // Needs `reading_`. The entry lasts as long as its buffer.
  [[nodiscard]] const Entry* holder_of(ByteView range) const;
  // Needs `changing_`.
  void pin_once(const Entry& entry) const;
  void add(MutableBytes pages, PinTime pin_time);
  void remove(MutableBytes pages);

  // Pinning is slow, so it holds only `changing_`, and look-ups carry on. To write entries, hold both, in this order.
  mutable std::mutex changing_;
  mutable std::shared_mutex reading_;
  Pinner pinner_;
  std::map<const uint8_t*, Entry, std::greater<>> entries_;
};

}  // namespace gpucryptfs
