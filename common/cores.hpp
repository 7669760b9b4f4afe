#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

namespace gpucryptfs {

// The cores that this thread may run on, which taskset or a container can make far fewer than the machine has.
inline unsigned usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

// How many threads one kind of work gets. They sleep on the disk and on the GPU, so a small machine needs more of them
// than it has cores.
inline size_t worker_count() { return std::clamp(usable_cores(), 4U, 16U); }

}  // namespace gpucryptfs
