#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>

namespace gpucryptfs {

// One in `parts` of the process's limit on open files, and at least 1.
inline size_t descriptor_share(size_t parts) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<size_t>(limit.rlim_cur / parts, 1);
}

}  // namespace gpucryptfs
