// Decides which handles of one file go through the kernel's page cache.
//
// Direct I/O writes about three times as fast, but such a handle cannot be mapped shared. A write-only handle is never
// mapped, so it goes direct unless the file is already open through the cache. If a cached handle joins it later,
// each direct write must from then on drop the pages beneath it.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "vault/tree/tree.hpp"

namespace gpucryptfs {

struct CacheUse {
  bool direct = false;
  // Otherwise the kernel drops the file's pages as it opens it.
  bool keep_pages = false;
};

// Thread-safe.
class CachePolicy {
 public:
  // Pair each call with `closed`.
  CacheUse opened(bool prefer_direct, const Attributes& attributes);
  void closed();
  // Cached handles have brought the file to this state, so the cache agrees with it.
  void written_through_cache(const Attributes& attributes);

  // Whether the kernel may hold pages that a direct write would make stale.
  [[nodiscard]] bool cache_in_use() const { return cache_in_use_; }

 private:
  // Tells a change made behind the mount's back, by a sync tool or by another mount.
  struct Version {
    explicit Version(const Attributes& attributes)
        : size(attributes.st_size), seconds(attributes.st_mtim.tv_sec), nanoseconds(attributes.st_mtim.tv_nsec) {}
    bool operator==(const Version&) const = default;

    int64_t size, seconds, nanoseconds;
  };

  std::mutex mutex_;
  uint32_t handles_ = 0;
  std::atomic<bool> cache_in_use_ = false;  // Until every handle is closed, since pages outlive theirs.
  std::optional<Version> cached_version_;
};

}  // namespace gpucryptfs
