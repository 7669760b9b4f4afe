// Threads for one large read: a single one cannot copy out of the page cache as fast as memory or the bus carry data.
#pragma once

#include "common/cores.hpp"
#include "common/work_queue.hpp"

namespace gpucryptfs {

// As `run_together`. Into an H200's memory, 8 threads read 24 GB/s, 12 read 30 and 16 read 38.
inline void run_readers(size_t wanted, const std::function<void(const std::atomic<bool>& failed)>& read) {
  static const size_t most = std::clamp(usable_cores(), 2U, 16U);
  run_together(std::min(wanted, most), read);
}

}  // namespace gpucryptfs
