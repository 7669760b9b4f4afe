// Making and removing the vouchers that prove an entry's place once it has been renamed or linked.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/text.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

void unlink_voucher(const Entered& directory, const Voucher& voucher) REQUIRES(directory->entries) {
  const std::string name = name_of_voucher(voucher);
  if (unlinkat(directory.get(), name.c_str(), 0) < 0 && errno == ENOENT)
    unlinkat(directory.get(), to_upper_case(name).c_str(), 0);
  directory->index.vouchers.erase(voucher);
}

}  // namespace

std::vector<Voucher> Tree::Parts::vouch(const Entered& directory, const NameSlot& slot, std::span<const Claim> claims,
                                        bool is_new_file, const std::function<void()>& move) {
  const PlaceTags& tags = proofs.tags(slot.place);
  std::vector<Voucher> needed;
  std::vector<Voucher> made;
  try {
    for (const Claim& claim : claims) {
      if (tags.proves_itself(slot.place, claim)) continue;
      const Voucher& voucher = needed.emplace_back(tags.voucher(slot.place, claim));
      const Descriptor file(
          openat(directory.get(), name_of_voucher(voucher).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
      const bool was_there = !file && errno == EEXIST;
      if (!was_there) made.push_back(voucher);  // A remote store may report a failure after it has made the file.
      if (!file && !was_there) throw entry_error("create", slot.place.name);
      directory->index.vouchers.insert(voucher);
      // Many FUSE stores ignore the sync of a directory.
      if (file && !unsynced_nodes.syncfs_reaches(*directory.node))
        sync_if_possible(file.get(), "cannot sync a voucher");
    }
    const bool is_ordered = names_keep_order && unsynced_nodes.syncfs_reaches(*directory.node);
    if (!needed.empty() && !is_ordered && !is_new_file) sync_open_directory(open_for_listing(directory).get());
    move();
  } catch (...) {
    for (const Voucher& voucher : made) unlink_voucher(directory, voucher);
    throw;
  }
  return needed;
}

std::vector<Voucher> Tree::Parts::vouchers_at(const Entered& directory, const NameSlot& slot) const {
  const std::set<Voucher>& all = directory->index.vouchers;
  if (all.empty()) return {};
  const VoucherPlace place = proofs.tags(slot.place).voucher_place(slot.place);
  Voucher first{};
  std::ranges::copy(place, first.begin());
  std::vector<Voucher> found;
  for (auto voucher = all.lower_bound(first); voucher != all.end() && place_in(*voucher) == place; ++voucher) {
    found.push_back(*voucher);
  }
  return found;
}

void Tree::Parts::drop_vouchers(const Entered& directory, const NameSlot& slot, std::span<const Voucher> kept) {
  std::vector<Voucher> spent = vouchers_at(directory, slot);
  std::erase_if(spent, [&](const Voucher& voucher) { return std::ranges::count(kept, voucher) > 0; });
  if (spent.empty() || directory->index.is_shared(directory.get(), slot)) return;
  if (!names_keep_order || !unsynced_nodes.syncfs_reaches(*directory.node))
    return drop_after_sync(directory.node, slot, spent);
  for (const Voucher& voucher : spent) unlink_voucher(directory, voucher);
}

void Tree::Parts::keep_vouchers(const Entered& directory, const NameSlot& slot) const {
  // This moves their time of change, from which their age is counted, and not the time that sync tools compare.
  const std::array times{timespec{.tv_sec = 0, .tv_nsec = UTIME_NOW}, timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}};
  for (const Voucher& voucher : vouchers_at(directory, slot)) {
    utimensat(directory.get(), name_of_voucher(voucher).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  }
}

void Tree::Parts::expire_vouchers(const Entered& directory) {
  constexpr size_t kFewVouchers = 64;
  {
    const Lock lock(directory->entries);
    const size_t count = directory->index.vouchers.size();
    if (count < 2 * directory->vouchers_at_last_expiry + kFewVouchers) return;
    directory->vouchers_at_last_expiry = count;
  }
  // A failure leaves only empty files.
  std::ignore = thrown_by([&] { remove_unused_vouchers(directory, kTimeUntilUnused); });
}

void Tree::Parts::drop_after_sync(const NodePtr& directory, const NameSlot& slot, std::span<const Voucher> vouchers) {
  // The store is synced when the marker is retired. With no room for one, it is synced when the vault is closed.
  std::ignore = thrown_by([this] { std::ignore = contents.begin_change(); });
  const Lock lock(spent_mutex);
  for (const Voucher& voucher : vouchers)
    spent_vouchers.push_back({directory, slot, voucher, markers().store_syncs_begun()});
}

void Tree::Parts::tidy_directory(const Entered& directory, const std::function<void()>& change) {
  const Lock lock(directory.node->mutex);
  const struct stat before = status_of(directory.get());
  const TemporaryPermission permission(directory.get(), geteuid() == 0 ? 0 : S_IWUSR | S_IXUSR);
  change();
  const std::array times{timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, before.st_mtim};
  utimensat(AT_FDCWD, path_through(directory.get()).c_str(), times.data(), 0);
}

// The entry may have come back since, through this process or another.
void Tree::Parts::remove_if_unneeded(const SpentVoucher& spent) {
  const Entered directory = reach(spent.directory);
  if (!directory.descriptor) return;
  const Lock lock(directory->entries);
  const DirectoryLocks::Held held = directory_locks.lock({directory.node->inode_number});
  const DirectoryIndex::OwnChange change(directory->index, directory.get());
  if (directory->index.is_shared(directory.get(), spent.slot)) return;
  const Place& place = spent.slot.place;
  if (const Descriptor path_fd = open_path_at(directory.get(), spent.slot.stored_name)) {
    const std::vector<Claim> claims = claims_of(path_fd.get(), nullptr);
    const auto needs_it = [&](const Claim& claim) { return proofs.tags(place).voucher(place, claim) == spent.voucher; };
    if (std::ranges::any_of(claims, needs_it)) return;
  } else if (errno != ENOENT) {
    return;
  }
  tidy_directory(directory, [&]() REQUIRES(directory->entries) { unlink_voucher(directory, spent.voucher); });
}

void Tree::Parts::remove_spent_vouchers() {
  std::vector<SpentVoucher> due;
  {
    const Lock lock(spent_mutex);
    const auto rest =
        std::ranges::find_if(spent_vouchers, [done = markers().last_store_sync_done()](const SpentVoucher& spent) {
          return spent.store_syncs_begun >= done;
        });
    due.assign(std::make_move_iterator(spent_vouchers.begin()), std::make_move_iterator(rest));
    spent_vouchers.erase(spent_vouchers.begin(), rest);
  }
  // A failure leaves only an empty file.
  for (const SpentVoucher& spent : due) std::ignore = thrown_by([&] { remove_if_unneeded(spent); });
}

void Tree::remove_spent_vouchers() { parts_->remove_spent_vouchers(); }

size_t Tree::remove_unused_vouchers(const NodePtr& directory, std::chrono::seconds age) {
  return parts_->remove_unused_vouchers(parts_->reach(directory), age);
}

size_t Tree::Parts::remove_unused_vouchers(const Entered& entered, std::chrono::seconds age) {
  if (!entered.descriptor) return 0;
  const Lock lock(entered->entries);
  if (entered->index.vouchers.empty()) return 0;
  const DirectoryLocks::Held held = directory_locks.lock({entered.node->inode_number});
  const DirectoryContents found = scan(entered);
  // An entry that does not show may need any of them.
  if (!found.misplaced.empty() || entered->index.has_nameless_entries()) return 0;
  std::set<Voucher> unused = entered->index.vouchers;
  for (const ListedName& listed : found.entries) {
    const NameSlot slot = entered->index.slot_for(ciphers, entered.get(), listed.name);
    for (const Voucher& voucher : vouchers_at(entered, slot)) unused.erase(voucher);
  }
  std::erase_if(unused, [&](const Voucher& voucher) {
    const std::optional<struct stat> status = status_at(entered.get(), name_of_voucher(voucher));
    return !status || status->st_ctime > time(nullptr) - age.count();
  });
  if (unused.empty()) return 0;
  tidy_directory(entered, [&]() REQUIRES(entered->entries) {
    for (const Voucher& voucher : unused) unlink_voucher(entered, voucher);
  });
  return unused.size();
}

}  // namespace gpucryptfs
