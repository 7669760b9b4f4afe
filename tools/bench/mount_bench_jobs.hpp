// The jobs of `bench mount`. Each runs in an empty directory, and knows nothing of what serves it.
#pragma once

#include <filesystem>
#include <span>

#include "common/bytes.hpp"

namespace gpucryptfs {

struct JobSite {
  std::filesystem::path directory;
  uint64_t file_size = 0;  // Whole MiB.
};

// Each step gets a fresh mount, so no plain data is cached. Only `timed` is measured; the others may be null.
// Whichever step reads the data checks it.
struct MountJob {
  const char* name;
  void (*prepare)(const JobSite& site);
  // Returns how many bytes it moved. It closes what it opened.
  uint64_t (*timed)(const JobSite& site);
  void (*verify)(const JobSite& site);
};

std::span<const MountJob> mount_jobs();

}  // namespace gpucryptfs
