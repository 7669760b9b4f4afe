#include "storage/host_directory.hpp"

#include <fcntl.h>

#include <deque>
#include <mutex>

#include "common/descriptor_share.hpp"
#include "common/error.hpp"

namespace gpucryptfs {

struct HostDirectory::Latest {
  const size_t capacity = std::min<size_t>(descriptor_share(8), 1024);
  DescriptorPtr top;
  std::mutex mutex;
  std::deque<DescriptorPtr> others;  // The oldest first.
};

HostDirectory::HostDirectory(Descriptor pinned) : latest_(std::make_shared<Latest>()) {
  pinned_ = latest_->top = std::make_shared<const Descriptor>(std::move(pinned));
}

HostDirectory::HostDirectory(HostDirectoryPtr parent, std::string name, Descriptor pinned, bool is_symlink)
    : latest_(parent->latest_), parent_(std::move(parent)), name_(std::move(name)), is_symlink_(is_symlink) {
  remember(std::make_shared<const Descriptor>(std::move(pinned)));
}

void HostDirectory::remember(const DescriptorPtr& pinned) const {
  const std::lock_guard lock(latest_->mutex);
  pinned_ = pinned;
  latest_->others.push_back(pinned);
  if (latest_->others.size() > latest_->capacity) latest_->others.pop_front();
}

DescriptorPtr HostDirectory::pin() const {
  std::vector<const HostDirectory*> way;  // The deepest first.
  DescriptorPtr pinned;
  {
    const std::lock_guard lock(latest_->mutex);
    for (const HostDirectory* each = this; !(pinned = each->pinned_.lock()); each = each->parent_.get()) {
      way.push_back(each);
    }
  }
  for (; !way.empty(); way.pop_back()) {
    const HostDirectory& next = *way.back();
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC | (next.is_symlink_ ? 0 : O_NOFOLLOW);
    pinned = std::make_shared<const Descriptor>(
        check_os(openat(pinned->get(), next.name_.c_str(), flags), "cannot reach its directory"));
    // A walk that climbs back needs the last few next. All would push out what other threads are using.
    if (way.size() <= latest_->capacity / 2 + 1) next.remember(pinned);
  }
  return pinned;
}

}  // namespace gpucryptfs
