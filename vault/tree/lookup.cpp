// Finding and listing entries.
#include "vault/format/stored_name.hpp"
#include "vault/tree/side_file.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

// A power cut can leave a new file without its side file. Whoever asks for the file gives us its name again.
void restore_name(int directory, const NameSlot& slot) {
  try {
    if (slot.side_bytes.empty() || is_listed(directory, slot.stored_name)) return;
    write_side_file(directory, slot.stored_name, slot.side_bytes);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the file can still be used, as on a full disk
  }
}

}  // namespace

Entered Tree::Parts::reach(const NodePtr& directory) {
  if (!directory->directory) throw os_error("cannot look into an entry", ENOTDIR);
  return {directory, directories.descriptor_of(directory)};
}

// The whole directory is read before the first look-up, and not just one entry for its id: in a merged directory,
// which of two equal names shows unchanged must not depend on what the store happens to list first.
Entered Tree::Parts::enter(const NodePtr& directory) {
  Entered entered = reach(directory);
  if (entered.descriptor && !entered->is_scanned) {
    const Lock lock(entered->entries);
    if (!entered->is_scanned) scan(entered);
  }
  return entered;
}

Entered Tree::Parts::enter_to_change(const NodePtr& directory, std::string_view name) {
  check_writable();
  check_name(name);
  unsynced_nodes.sync_if_many();
  Entered entered = enter(directory);
  if (!entered.descriptor) throw entry_error("reach the directory of", name, ENOENT);
  return entered;
}

Descriptor Tree::Parts::open_for_listing(const Entered& directory) const {
  const Lock lock(directory.node->mutex);
  Descriptor opened =
      with_permission(directory.get(), S_IRUSR, writable, [&] { return open_directory(directory.get()); });
  if (!opened) throw os_error("cannot open a directory");
  return opened;
}

DirectoryContents Tree::Parts::scan(const Entered& directory) const {
  DirectoryContents found;
  try {
    found = directory->index.scan(cipher, open_for_listing(directory).get());
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;  // Else it was removed meanwhile, and is empty.
  }
  directory->is_scanned = true;
  return found;
}

NameSlot Tree::Parts::slot_for(const Entered& directory, std::string_view name) const {
  directory->index.choose_id_if_none();
  return directory->index.slot_for(cipher, directory.get(), name);
}

NameSlot Tree::Parts::slot_to_vacate(const Entered& directory, std::string_view name) const {
  NameSlot slot = slot_for(directory, name);
  if (!has_side_file(slot.stored_name)) return slot;
  // A conflict copy that has arrived since the last scan may share the side file.
  directory->index.follow_own_changes();
  if (!directory->index.is_stale(directory.get())) return slot;
  scan(directory);
  return slot_for(directory, name);
}

void Tree::Parts::disown(const Entered& directory, const std::string& name) {
  const NodePtr node = directory->take_child(name);
  if (!node) return;
  Lock lock(node->mutex);
  erase_link(*node, directory.node, name);
  lock.unlock();
  if (node->directory) directories.drop(node);
}

bool Tree::Parts::is_same_inode_as(const NodePtr& node, int path_fd) {
  try {
    const Location location = directories.locate(node);
    return location && node->matches(location.status()) && is_same_inode(location.hold_open()->get(), path_fd);
  } catch (const Error& error) {
    if (error.error_number() != ESTALE && error.error_number() != ENOENT) throw;
    return false;
  }
}

std::optional<Entry> Tree::Parts::find(const Entered& directory, const std::string& name) {
  // Nodes that have the entry's inode number, once they have been compared with it.
  NodePtr same_file;
  std::vector<NodePtr> other_files;
  while (true) {
    SharedLock lock(directory->entries);
    if (!directory->index.has_id()) return std::nullopt;
    const NameSlot slot = directory->index.slot_for(cipher, directory.get(), name);
    const std::string& stored_name = slot.stored_name;

    const NodePtr known = directory->child(name);
    std::optional<struct stat> status;
    if (known) {
      const Lock known_lock(known->mutex);
      const auto pending = pending_attributes_of(*known);
      status = status_at(directory.get(), stored_name);
      if (status && known->is_inode_of(*status)) {
        const auto link = std::ranges::find_if(
            known->links, [&](const Link& other) { return other.parent == directory.node && other.name == name; });
        if (link != known->links.end()) {
          link->stored_name = stored_name;
          std::rotate(link, link + 1, known->links.end());
        }
        return Entry{known, to_plain(*status, pending, directory.get(), stored_name)};
      }
    } else {
      status = status_at(directory.get(), stored_name);
      if (!status) return std::nullopt;
    }

    Lock adoption(directory->adoption);
    if (directory->child(name) != known) continue;
    if (known) disown(directory, name);  // Another process has removed or replaced the entry.
    if (!status) return std::nullopt;
    if (writable && directory->index.has_nameless_entries()) restore_name(directory.get(), slot);
    const Link link{directory.node, name, stored_name};
    const auto [node, is_new] = nodes.match_or_make(*status, link, other_files);
    if (is_new) {
      directory->set_child(name, node);
      return Entry{node, to_plain(*status, std::nullopt, directory.get(), stored_name)};
    }
    if (node == same_file) {
      add_link(node, link);
      continue;
    }

    // Reaching the other node may take another directory's lock.
    const Descriptor path_fd = open_path_at(directory.get(), stored_name);
    if (!path_fd) throw entry_error("reach", name);
    adoption.unlock();
    lock.unlock();
    if (is_same_inode_as(node, path_fd.get())) {
      same_file = node;
    } else {
      other_files.push_back(node);
    }
  }
}

std::optional<Entry> Tree::lookup(const NodePtr& directory, std::string_view name) {
  if (directory->directory && (name == "." || name == "..")) {
    const auto link = name == "." ? std::nullopt : any_link(*directory);
    const NodePtr& node = link ? link->parent : directory;
    return Entry{node, attributes(node)};
  }
  check_name(name);
  const Entered entered = parts_->enter(directory);
  if (!entered.descriptor) return std::nullopt;
  const std::string key(name);
  if (auto entry = parts_->find(entered, key)) return entry;

  // A writer knows of all changes but a sync tool's, so its usual miss costs no more.
  {
    const SharedLock lock(entered->entries);
    const bool may_have_missed = parts_->writable && entered->index.has_id()
                                     ? entered->index.has_conflict_copy(parts_->cipher, entered.get(), name)
                                     : entered->index.scan_may_find(parts_->cipher, entered.get(), name);
    if (!may_have_missed) return std::nullopt;
  }
  {
    const Lock lock(entered->entries);
    parts_->scan(entered);
  }
  return parts_->find(entered, key);
}

std::vector<ListedName> Tree::list(const NodePtr& directory, std::vector<std::string>* others) {
  const Entered entered = parts_->reach(directory);
  if (!entered.descriptor) return {};
  const Lock lock(entered->entries);
  DirectoryContents found = parts_->scan(entered);
  if (others != nullptr) *others = std::move(found.others);
  return std::move(found.entries);
}

DescriptorPtr Tree::hold_open(const NodePtr& node) {
  // What a killed writer has left in the store's cache must be on the disk before a repair removes its marker.
  const bool may_be_unsynced = parts_->writable && parts_->contents.leftover_marker_count() > 0;
  return (may_be_unsynced ? parts_->locate_and_note(node) : parts_->directories.locate(node)).hold_open();
}

void Tree::sync_directory(const NodePtr& directory) {
  const Entered entered = parts_->reach(directory);
  if (!parts_->writable || !entered.descriptor) return;
  parts_->unsynced_names.sync_for_directory(directory, [this](const auto& name) { parts_->sync_name(name); });
  sync_open_directory(parts_->open_for_listing(entered).get());
}

}  // namespace gpucryptfs
