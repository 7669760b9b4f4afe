#include "daemon/fuse/shown_numbers.hpp"

namespace gpucryptfs {
namespace {

constexpr ino_t kFirstMadeUpNumber = ino_t{1} << 62;

}  // namespace

ino_t ShownNumbers::take(const Entry& entry) {
  ino_t number = entry.attributes.st_ino;
  if (store_has_unique_numbers_) return number;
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
  if (store_has_unique_numbers_) return;
  const auto holder = holders_.find(number);
  if (holder != holders_.end() && holder->second == node) holders_.erase(holder);
}

}  // namespace gpucryptfs
