// The jobs of `bench mount`. They know nothing of what serves their directory.
#pragma once

#include <filesystem>

#include "common/bytes.hpp"

namespace gpucryptfs {

struct JobSite {
  std::filesystem::path directory;
  uint64_t file_size = 0;  // A multiple of 4 MiB.

  [[nodiscard]] size_t small_file_count() const { return std::min<uint64_t>(10000, file_size / (16 * kKiB)); }
  [[nodiscard]] size_t training_file_count() const { return 20 * small_file_count(); }
};

// Each job gets a fresh mount, so no plain data is cached. It checks what it reads, and closes what it opens.
struct MountJob {
  enum class Counts { bytes, operations };
  enum class Setting { usual, direct_io, cached_writes, cold_cache, cold_gpu };

  const char* key;  // As --jobs takes it. Null for a writer that is not timed.
  const char* name;
  uint64_t (*run)(const JobSite& site);
  Counts counts = Counts::bytes;
  Setting setting = Setting::usual;
};

// A job that fills an empty directory, and those that read what it wrote.
struct JobSeries {
  using Check = void (*)(const JobSite& site);

  MountJob writer;
  Check check;  // Reads back every byte, off the clock.
  std::vector<MountJob> readers{};
  bool fast_open = false;  // Only for gpucryptfs, in a vault made with --fast-open.
  // For a writer that changes old files. It makes them, off the clock and in an earlier mount.
  uint64_t (*prepare)(const JobSite& site) = nullptr;
  const char* needed_program = nullptr;
};

std::vector<JobSeries> mount_job_series();
// The last of those, which change files that exist.
std::vector<JobSeries> changing_job_series();

}  // namespace gpucryptfs
