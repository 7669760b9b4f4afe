// Runs numbered chunks through reading, the cipher and writing, on several threads and in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace gpucryptfs::enc {

enum class ReadOutcome : uint8_t {
  more,
  last,
  again,  // Nothing has come yet. The same call is made again, unless another stage has failed.
};

// A chunk stays in one slot, a number below `slots`, from its reading to its writing. A stage that is in order takes
// one chunk at a time, by number; any other takes many at once.
struct Stages {
  std::function<ReadOutcome(uint64_t chunk, size_t slot)> read;
  std::function<void(size_t slot)> cipher;
  std::function<void(size_t slot)> write;

  uint64_t chunks = 0;  // If zero, reading is in order and says which chunk is the last.
  bool cipher_in_order = false;
  bool write_in_order = true;
  size_t slots = 1;
  size_t threads = 1;  // At most, with the caller's. They start as work turns up, so one chunk starts none.
};

// Throws the first error of any stage, once all have stopped.
void run_stages(const Stages& stages);

}  // namespace gpucryptfs::enc
