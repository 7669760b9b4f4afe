#include "daemon/fuse/cache_policy.hpp"

#include <utility>

namespace gpucryptfs {

// A program can set the time of modification back, but not the time of change. Our own renames and changes of mode move
// the latter too, so a writer would drop pages for nothing.
CachePolicy::Version CachePolicy::version_of(const Attributes& attributes, uint64_t edition) const {
  const timespec change = others_write_ ? attributes.st_ctim : timespec{};
  return {attributes.st_size,
          attributes.st_mtim.tv_sec,
          attributes.st_mtim.tv_nsec,
          change.tv_sec,
          change.tv_nsec,
          edition};
}

CacheUse CachePolicy::opened(bool writes, bool prefer_direct, const Attributes& attributes, const PlainFile& file) {
  const Version version = version_of(attributes, file.edition());
  const uint64_t failed_changes = file.failed_changes();
  const Lock lock(mutex_);
  ++handles_;
  writers_ += writes ? 1 : 0;
  const bool is_first =
      !std::exchange(was_opened_, true) && std::cmp_equal(attributes.st_size, size_known_to_kernel_.load());
  if (prefer_direct && !cache_in_use_) {
    cached_version_.reset();
    return {.direct = true};
  }
  cache_in_use_ = true;
  if (std::exchange(failed_changes_, failed_changes) != failed_changes) cached_version_.reset();
  return {.keep_pages = std::exchange(cached_version_, version) == version, .is_first = is_first};
}

bool CachePolicy::cache_matches(const Attributes& attributes, const PlainFile& file) {
  const Version version = version_of(attributes, file.edition());
  const Lock lock(mutex_);
  return cached_version_ == version;
}

void CachePolicy::closed(bool writes, uint64_t size) {
  const Lock lock(mutex_);
  if (writes) {
    size_known_to_kernel_ = size;  // It has followed the writes.
    --writers_;
  }
  if (--handles_ > 0) return;
  cache_in_use_ = false;
  losses_told_ = 0;
}

CachePolicy::News CachePolicy::news_for_kernel(uint64_t size, uint64_t losses, pid_t thread) {
  constexpr size_t kMostToldThreads = 256;
  const Lock lock(mutex_);
  const bool has_new_losses = handles_ > 0 && std::exchange(losses_told_, losses) < losses;
  const bool was_told = std::erase(told_threads_, thread) > 0;
  if (!has_new_losses && (writers_ > 0 || size == size_known_to_kernel_)) return News::none;
  if (was_told) return News::again;
  // A thread does not come back if it was killed, or if its path now leads to another file.
  if (told_threads_.size() == kMostToldThreads) told_threads_.erase(told_threads_.begin());
  told_threads_.push_back(thread);
  return News::first;
}

void CachePolicy::written_through_cache(const Attributes& attributes, const PlainFile& file) {
  const Version version = version_of(attributes, file.edition());
  const Lock lock(mutex_);
  cached_version_ = version;
}

}  // namespace gpucryptfs
