// Decides which handles of one file go through the kernel's page cache. A handle is FUSE's word for one open of a file.
//
// Direct I/O writes faster, but such a handle cannot be mapped shared. A write-only handle is never mapped, so with the
// option direct_writes it goes direct unless the file is already open through the cache. If a cached handle joins it
// later, the kernel drops the pages beneath each direct write.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "common/mutex.hpp"
#include "trees/plain_tree.hpp"

namespace gpucryptfs {

struct CacheUse {
  bool direct = false;
  // Otherwise the kernel drops the file's pages as it opens it.
  bool keep_pages = false;
  // The kernel has never had the file open, so it has none of its pages, and knows its size.
  bool is_first = false;
};

// Thread-safe.
class CachePolicy {
 public:
  // `others_write`: the mount is read-only, and may have a writer beside it.
  explicit CachePolicy(bool others_write) : others_write_(others_write) {}

  // Pair each call with `closed`. A failed change can leave the size and time as they were, so it counts apart.
  CacheUse opened(bool writes, bool prefer_direct, const Attributes& attributes, const PlainFile& file);
  void closed(bool writes, uint64_t size);
  // Whether the file is still as it was at the last open through the cache.
  bool cache_matches(const Attributes& attributes, const PlainFile& file);
  // Cached handles have brought the file to this state, so the cache agrees with it.
  void written_through_cache(const Attributes& attributes, const PlainFile& file);

  void reported(uint64_t size) {
    size_known_to_kernel_ = size;
    ++reports_;
  }
  [[nodiscard]] uint64_t report_count() const { return reports_; }
  // Whether another process has changed the size of a file that no handle writes, or one has lost more writes. It is
  // `again` if that was also so at this thread's last open, which the kernel is now trying for the last time.
  enum class News : uint8_t { none, first, again };
  News news_for_kernel(uint64_t size, uint64_t losses, pid_t thread);

 private:
  // Reveals a change that a sync tool or another mount has made.
  struct Version {
    bool operator==(const Version&) const = default;

    int64_t size, seconds, nanoseconds, change_seconds, change_nanoseconds;
    uint64_t edition;
  };

  [[nodiscard]] Version version_of(const Attributes& attributes, uint64_t edition) const;

  const bool others_write_;
  Mutex mutex_;
  uint32_t handles_ GUARDED_BY(mutex_) = 0;
  uint32_t writers_ GUARDED_BY(mutex_) = 0;       // Among those.
  bool cache_in_use_ GUARDED_BY(mutex_) = false;  // Until every handle is closed, since cached pages outlast one.
  bool was_opened_ GUARDED_BY(mutex_) = false;
  std::vector<pid_t> told_threads_ GUARDED_BY(mutex_);
  uint64_t losses_told_ GUARDED_BY(mutex_) = 0;
  std::optional<Version> cached_version_ GUARDED_BY(mutex_);
  uint64_t failed_changes_ GUARDED_BY(mutex_) = 0;  // At the last open through the cache.
  std::atomic<uint64_t> size_known_to_kernel_ = 0;
  std::atomic<uint64_t> reports_ = 0;
};

}  // namespace gpucryptfs
