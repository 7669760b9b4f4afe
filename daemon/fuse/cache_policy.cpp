#include "daemon/fuse/cache_policy.hpp"

namespace gpucryptfs {

CacheUse CachePolicy::opened(bool prefer_direct, const Attributes& attributes) {
  const std::lock_guard lock(mutex_);
  ++handles_;
  if (prefer_direct && !cache_in_use_) {
    cached_version_.reset();
    return {.direct = true};
  }
  cache_in_use_ = true;
  const Version version(attributes);
  return {.keep_pages = std::exchange(cached_version_, version) == version};
}

void CachePolicy::closed() {
  const std::lock_guard lock(mutex_);
  if (--handles_ == 0) cache_in_use_ = false;
}

void CachePolicy::written_through_cache(const Attributes& attributes) {
  const std::lock_guard lock(mutex_);
  cached_version_.emplace(attributes);
}

}  // namespace gpucryptfs
