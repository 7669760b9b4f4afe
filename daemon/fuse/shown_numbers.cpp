#include "daemon/fuse/shown_numbers.hpp"

#include "vault/tree/inode_numbers.hpp"

namespace gpucryptfs {
namespace {

constexpr ino_t kFirstMadeUpNumber = ino_t{1} << 62;
static_assert(kFirstMadeUpNumber < InodeNumbers::kOtherDevice);

}  // namespace

bool ShownNumbers::is_surely_unique(ino_t number) const {
  return store_has_unique_numbers_ && number < kFirstMadeUpNumber;
}

ino_t ShownNumbers::take(const Entry& entry) {
  ino_t number = entry.attributes.st_ino;
  if (is_surely_unique(number)) return number;
  // The store may give a removed inode's number away before the kernel has forgotten that inode.
  const auto is_free = [&] {
    const auto holder = holders_.find(number);
    return number != 0 && (holder == holders_.end() || holder->second == entry.node || is_removed(holder->second));
  };
  for (ino_t next = kFirstMadeUpNumber + id_of(entry.node); !is_free();) number = next++;
  holders_.insert_or_assign(number, entry.node);
  return number;
}

void ShownNumbers::release(ino_t number, const NodePtr& node) {
  if (is_surely_unique(number)) return;
  const auto holder = holders_.find(number);
  if (holder != holders_.end() && holder->second == node) holders_.erase(holder);
}

}  // namespace gpucryptfs
