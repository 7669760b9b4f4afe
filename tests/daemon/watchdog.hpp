#pragma once

#include <sys/types.h>

#include <filesystem>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// A process that clears every vault's mount under a directory when this object goes, when the test dies, or when the
// test takes too long. It kills the daemons first, which frees a test that is stuck in a call to one.
class Watchdog {
 public:
  explicit Watchdog(const std::filesystem::path& directory);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // The daemon that the test started last, or 0 once it has ended.
  void watch(pid_t daemon);

 private:
  Descriptor to_watchdog_;
  pid_t id_ = 0;
};

}  // namespace gpucryptfs
