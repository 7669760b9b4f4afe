// Runs a kernel's own source on the host, one fiber a thread, behind gpu/runtime/lanes.hpp.
#pragma once

#include <functional>

#include "gpu/runtime/lanes.hpp"

namespace gpucryptfs {

// Calls `kernel` once for each thread. Blocks run one after another, and shared memory starts as garbage.
//
// Throws std::logic_error if the lanes of a warp part ways at a shuffle, vote or barrier, if secret look-ups conflict
// in a bank, or if the kernel writes past its shared memory. A lane runs alone from one such meeting to the next, so
// a missing barrier usually gives a wrong result.
void emulate_kernel(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel);

}  // namespace gpucryptfs
