// Carries data to the card, through the product's CTR kernel and back, in each way that `bench aes --variants`
// compares. Defined only in builds with CUDA.
#pragma once

#include <deque>
#include <future>
#include <list>
#include <optional>

#include "gpu/aes/message_kernels.hpp"

namespace gpucryptfs::aes {

struct PipelineShape {
  enum Stage : uint8_t { read = 1, copy_in = 2, kernel = 4, copy_out = 8, write = 16, all = 31 };

  size_t streams = 4;
  size_t chunk = 4 * kMiB;
  bool pinned = true;
  // One stage for all streams and then the next, rather than all stages for one stream and then the next.
  bool breadth_first = false;
  // Reuses whichever stream finishes first, rather than the oldest.
  bool out_of_order = false;
  // Reads and writes files on the thread that feeds the card, rather than on a thread for each stream.
  bool blocking_io = false;
  // Leaving stages out shows what the others cost alone.
  uint8_t stages = all;
};

// With no descriptors, the card copies straight from the message's input and to its output.
struct PipelineFiles {
  int input = -1;
  int output = -1;
};

class BenchPipeline {
 public:
  // The task is CTR, and whole chunks.
  BenchPipeline(const Device& device, const PipelineShape& shape, const Task& task, PipelineFiles files);

  void run();

 private:
  // One stream and its chunk.
  struct Slot {
    Slot(const Device& device, const PipelineShape& shape, bool with_files);

    PinnedMemory jobs;
    DeviceMemory on_card;  // Input, then output.
    HostBuffer staging;    // The same, for files.
    Pin pin;
    Stream stream;
    std::optional<size_t> offset;
    std::future<void> io;
  };

  [[nodiscard]] bool has(PipelineShape::Stage stage) const { return (shape_.stages & stage) != 0; }
  [[nodiscard]] bool with_files() const { return files_.input >= 0; }
  // Starts to write the slot's finished chunk, and then to read its next.
  void reload(Slot& slot);
  void issue_loaded();
  void issue(Slot& slot, PipelineShape::Stage stage);
  Slot& take_finished();

  const PipelineShape shape_;
  const Task task_;
  const PipelineFiles files_;
  const MessageKernels kernels_;
  std::list<Slot> slots_;
  size_t next_offset_ = 0;
  std::deque<Slot*> loading_;
  std::deque<Slot*> on_card_;
};

}  // namespace gpucryptfs::aes
