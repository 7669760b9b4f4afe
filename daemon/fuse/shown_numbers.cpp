#include "daemon/fuse/shown_numbers.hpp"

#include "vault/tree/inode_numbers.hpp"

namespace gpucryptfs {
namespace {

constexpr ino_t kFirstMadeUpNumber = ino_t{1} << 61;
static_assert(kFirstMadeUpNumber < InodeNumbers::kOtherDevice);

}  // namespace

bool ShownNumbers::is_surely_unique(ino_t number) const {
  return store_has_unique_numbers_ && number < kFirstMadeUpNumber;
}

ino_t ShownNumbers::take(const PlainEntry& entry) {
  ino_t number = entry.attributes.st_ino;
  if (is_surely_unique(number)) return number;
  // The store may give a removed inode's number away before the kernel has forgotten that inode.
  const auto is_free = [&] {
    const auto found = holders_.find(number);
    return number != 0 &&
           (found == holders_.end() || found->second.node == entry.node || found->second.node->is_removed);
  };
  for (ino_t next = kFirstMadeUpNumber + entry.node->id; !is_free(); has_seen_repeats_ = true) number = next++;
  const bool is_linked = !S_ISDIR(entry.attributes.st_mode) && entry.attributes.st_nlink > 1;
  holders_.insert_or_assign(number, Holder{entry.node, is_linked});
  return number;
}

void ShownNumbers::release(ino_t number, const PlainNodePtr& node) {
  if (is_surely_unique(number)) return;
  const auto found = holders_.find(number);
  if (found == holders_.end() || found->second.node != node) return;
  // Programs that copy hard links remember their numbers for longer than the kernel does.
  if (!has_seen_repeats_ || !found->second.is_linked || node->is_removed) holders_.erase(found);
}

}  // namespace gpucryptfs
