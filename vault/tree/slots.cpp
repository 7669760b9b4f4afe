// Finding the slot for a name that is about to change, while other writers may be changing the same directory.

#include "vault/format/stored_name.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {

void Tree::Parts::catch_up(const Entered& directory, std::string_view name) const {
  if (is_alone) return;
  ciphers.catch_up();
  if (directory->index.may_be_under_other_id(ciphers, directory.get(), name)) scan(directory);
  directory->caught_up_at = std::chrono::steady_clock::now();
}

// The id proves the place that the directory has now. So no rename may come between choosing it and making it known.
void Tree::Parts::choose_id(const Entered& directory) {
  const std::optional<Link> link = any_link(*directory.node);
  if (!link) throw os_error("cannot change a directory that has been removed", ENOENT);
  if (!is_alone) {
    const struct stat own = status_of(directory.get());
    const std::optional<struct stat> named = status_at(directory.get(), "../" + link->stored_name);
    const std::optional<struct stat> parent = status_at(directory.get(), "..");
    if (!named || named->st_ino != own.st_ino || !parent || !link->parent->matches(*parent)) {
      throw os_error("cannot change a directory that another process has moved", own.st_nlink == 0 ? ENOENT : ESTALE);
    }
  }
  const Place place = link->place();
  directory->index.set_id(proofs.tags(place).new_directory_id(place));
  const Lock lock(directory->children_mutex);
  directory->ids = directory->index.ids();
}

Changing Tree::Parts::begin_naming(const Entered& directory, std::string_view name) {
  const ino_t own = directory.node->inode_number;
  return begin_naming(directory, name, {own, own, own});
}

Changing Tree::Parts::begin_naming(const Entered& directory, std::string_view name,
                                   const std::array<ino_t, 3>& others) {
  const ino_t own = directory.node->inode_number;
  const auto parent_of = [&] {
    const std::optional<Link> link = any_link(*directory.node);
    return link ? link->parent->inode_number : own;
  };
  for (bool needs_parent = !directory->index.has_id();; needs_parent = true) {
    const ino_t parent = needs_parent ? parent_of() : own;
    Changing changing{contents.context().keys.hold_newest_epoch(),
                      directory_locks.lock({own, parent, others[0], others[1], others[2]})};
    catch_up(directory, name);
    if (directory->index.has_id()) return changing;
    if (!needs_parent || parent != parent_of()) continue;
    choose_id(directory);
    return changing;
  }
}

NameSlot Tree::Parts::slot_for(const Entered& directory, std::string_view name, const Changing& changing) const {
  return directory->index.slot_for(ciphers, directory.get(), name, &ciphers.of(changing.epoch->id));
}

std::optional<NameSlot> Tree::Parts::slot_to_vacate(const Entered& directory, std::string_view name) const {
  const auto find_slot = [&]() REQUIRES(directory->entries) -> std::optional<NameSlot> {
    if (!directory->index.has_id()) return std::nullopt;
    return directory->index.slot_for(ciphers, directory.get(), name);
  };
  std::optional<NameSlot> slot = find_slot();
  if (!is_alone && (!slot || !status_at(directory.get(), slot->stored_name))) {
    catch_up(directory, name);
    slot = find_slot();
  }
  if (!slot || (!has_side_file(slot->stored_name) && vouchers_at(directory, *slot).empty())) return slot;
  return look_for_conflict_copies(directory) ? find_slot() : slot;
}

bool Tree::Parts::look_for_conflict_copies(const Entered& directory) const {
  directory->index.follow_own_changes();
  // Two writers keep each other's index stale. A copy that is missed so is no worse off than one that arrives later.
  if (!directory->index.can_afford_scan() || !directory->index.is_stale(directory.get())) return false;
  scan(directory);
  return true;
}

std::optional<HeldName> Tree::Parts::hold_name(const NodePtr& node) {
  for (std::optional<Link> link; (link = any_link(*node));) {
    HeldName held{*link, directories.descriptor_of(link->parent)};
    if (!held.directory) return std::nullopt;
    held.entries = std::shared_lock<std::shared_mutex>(link->parent->directory->entries);
    held.lock = directory_locks.lock({link->parent->inode_number});
    const Lock lock(node->mutex);
    const auto is_same = [&](const Link& other) {
      return other.parent == link->parent && other.stored_name == link->stored_name;
    };
    if (std::ranges::none_of(node->links, is_same)) continue;
    const std::optional<struct stat> status = status_at(held.directory->get(), link->stored_name);
    if (!status || !(node->directory && is_alone ? S_ISDIR(status->st_mode) : node->is_inode_of(*status)))
      return std::nullopt;
    held.status = *status;
    return held;
  }
  return std::nullopt;
}

}  // namespace gpucryptfs
