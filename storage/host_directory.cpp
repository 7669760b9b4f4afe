#include "storage/host_directory.hpp"

#include <fcntl.h>

#include "common/descriptor.hpp"
#include "common/error.hpp"

namespace gpucryptfs {
namespace {

size_t most_open_directories() { return std::min<size_t>(descriptor_share(8), 1024); }

}  // namespace

HostDirectory::HostDirectory(Descriptor top)
    : latest_(std::make_shared<Latest>(most_open_directories())),
      top_(std::make_shared<const Descriptor>(std::move(top))) {}

HostDirectory::HostDirectory(HostDirectoryPtr parent, std::string name, Descriptor opened, bool is_symlink)
    : latest_(parent->latest_), parent_(std::move(parent)), name_(std::move(name)), is_symlink_(is_symlink) {
  latest_->add(this, std::make_shared<const Descriptor>(std::move(opened)));
}

DescriptorPtr HostDirectory::hold_open() const {
  std::vector<const HostDirectory*> way;  // The deepest first.
  DescriptorPtr opened;
  for (const HostDirectory* each = this; !(opened = latest_->find(each).value_or(each->top_));
       each = each->parent_.get()) {
    way.push_back(each);
  }
  for (; !way.empty(); way.pop_back()) {
    const HostDirectory& next = *way.back();
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC | (next.is_symlink_ ? 0 : O_NOFOLLOW);
    opened = std::make_shared<const Descriptor>(
        check_os(openat(opened->get(), next.name_.c_str(), flags), "cannot reach its directory"));
    // A walk that climbs back needs the last few next. All would push out what other threads are using.
    if (way.size() <= most_open_directories() / 2 + 1) latest_->add(&next, opened);
  }
  return opened;
}

}  // namespace gpucryptfs
