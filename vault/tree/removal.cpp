// Removing and renaming entries.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "common/log.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "vault/format/stored_name.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

bool means_not_empty(int error_number) { return error_number == ENOTEMPTY || error_number == EEXIST; }

// What FUSE stores, such as sshfs, make of a file that is unlinked while open. They remove it when it is closed.
bool is_hidden_by_store(std::string_view name) { return name.starts_with(".fuse_hidden"); }

bool is_within(NodePtr directory, const NodePtr& ancestor) {
  while (directory != ancestor) {
    auto link = any_link(*directory);
    if (!link) return false;
    directory = std::move(link->parent);
  }
  return true;
}

void rename_stored(int from, const NameSlot& source, int to, const NameSlot& target, unsigned flags,
                   std::string_view name) {
  const auto attempt = [&](unsigned how) {
    return renameat2(from, source.stored_name.c_str(), to, target.stored_name.c_str(), how) == 0;
  };
  // Where the store lacks RENAME_NOREPLACE, the caller's own check has to do.
  if (attempt(flags) || (errno == EINVAL && flags == RENAME_NOREPLACE && attempt(0))) return;
  throw entry_error("rename", name);
}

}  // namespace

// Updates the tree when an entry loses its name. Make it before the system call, and finish it if that succeeds.
class Tree::Parts::Removal {
 public:
  // A caller that has resolved a name just before a rename replaces it must still reach the old inode. So a descriptor
  // holds that inode until its node is destroyed, which is at once unless there is such a caller.
  enum class Cause : uint8_t { removed, replaced };

  Removal(Parts& parts, const Entered& directory, const std::string& name, const NameSlot& slot,
          const struct stat& status, Cause cause)
      : parts_(parts), directory_(directory), name_(name), status_(status), node_(directory->child(name)) {
    if (!node_) return;
    // A FUSE store may know the file only by the name that is about to go.
    if (has_other_names()) parts.unsynced_nodes.sync_if_noted(*node_);
    status_ = parts.to_plain(status, std::nullopt, directory.get(), slot.stored_name);
    if (!node_->directory && node_->matches(status) && (cause == Cause::replaced || has_other_names())) {
      path_fd_ = open_path_at(directory.get(), slot.stored_name);
    }
  }

  void finish() {
    if (node_) {
      node_->is_removed = !has_other_names();
      if (node_->is_removed) parts_.unsynced_nodes.forget(*node_);
      const Lock lock(node_->mutex);
      if (node_->links.size() == 1 && !node_->descriptor) {
        if (path_fd_) node_->descriptor = std::make_shared<Descriptor>(std::move(path_fd_));
        status_.st_nlink = 0;
        node_->last_status = std::make_unique<Attributes>(status_);
      }
      // Under the same hold of the mutex, or else two of its names could be removed at once, and neither removal would
      // keep the descriptor.
      erase_link(*node_, directory_.node, name_);
    }
    directory_->entries.is_held();
    parts_.disown(directory_, name_);
  }

  [[nodiscard]] bool has_other_names() const { return !S_ISDIR(status_.st_mode) && status_.st_nlink > 1; }

 private:
  Parts& parts_;
  const Entered& directory_;
  const std::string& name_;
  struct stat status_;
  NodePtr node_;
  Descriptor path_fd_;
};

// Returns false for a directory that is not empty in the store.
bool Tree::Parts::try_remove(const Entered& directory, const std::string& name, int flags) {
  const Lock lock(directory->entries);
  const NameSlot slot = slot_to_vacate(directory, name);
  const DirectoryIndex::OwnChange change(directory->index, directory.get());
  const auto status = status_at(directory.get(), slot.stored_name);
  if (!status) throw entry_error("remove", name, ENOENT);
  Removal removal(*this, directory, name, slot, *status, Removal::Cause::removed);
  if (unlinkat(directory.get(), slot.stored_name.c_str(), flags) < 0) {
    if (flags == AT_REMOVEDIR && means_not_empty(errno)) return false;
    throw entry_error("remove", name);
  }
  removal.finish();
  directory->index.vacate(directory.get(), name, slot);
  unsynced_nodes.note(directory.node, directory.descriptor);
  return true;
}

// Throws ENOTEMPTY if the directory has entries.
void Tree::Parts::clear_strays(const Entered& parent, const std::string& name) {
  const auto entry = find(parent, name);
  if (!entry || !entry->node->directory) return;
  const Entered directory = reach(entry->node);
  if (!directory.descriptor) return;
  const Lock lock(directory->entries);
  const Lock node_lock(entry->node->mutex);
  const TemporaryPermission permission(directory.get(), S_IRWXU);
  const Descriptor opened(check_os(open_directory(directory.get()).release(), "cannot open a directory"));
  DirectoryContents found = directory->index.scan(cipher, opened.get());
  if (!found.entries.empty()) throw entry_error("remove", name, ENOTEMPTY);

  std::erase_if(found.others,
                [&](const std::string& stray) { return unlinkat(directory.get(), stray.c_str(), AT_REMOVEDIR) == 0; });
  // With anything else about, a side file may be the name of a damaged entry, so then all is kept.
  if (std::ranges::all_of(found.others, is_from_file_manager)) {
    std::erase_if(found.others,
                  [&](const std::string& stray) { return unlinkat(directory.get(), stray.c_str(), 0) == 0; });
  }
  if (found.others.empty()) return;

  const std::string folder_name = to_hex(kernel_random<std::array<uint8_t, 8>>());
  const Descriptor strays = open_subdirectory(vault_directory.get(), kStraysDirectory, IfMissing::make);
  const Descriptor folder = open_subdirectory(strays.get(), folder_name, IfMissing::make);
  for (const std::string& stray : found.others) {
    if (renameat(directory.get(), stray.c_str(), folder.get(), stray.c_str()) < 0) {
      throw entry_error("set aside the stray file", stray);
    }
  }
  if (std::ranges::all_of(found.others, is_hidden_by_store)) return;
  sync_open_directory(folder.get());
  log_warning("the directory " + quote(name) +
              " held strays, which are files that gpucryptfs cannot show; they are now in " + kStraysDirectory + "/" +
              folder_name + " in the vault's directory");
}

// Returns false if a directory in the way is not empty in the store.
bool Tree::Parts::try_rename(const Entered& from, const std::string& from_name, const Entered& to,
                             const std::string& to_name, unsigned flags) {
  std::unique_lock moving_lock(moving_directories, std::defer_lock);
  std::unique_lock from_lock(from->entries, std::defer_lock);
  std::unique_lock to_lock(to->entries, std::defer_lock);
  const auto is_directory = [](const NodePtr& node) { return node && node->directory; };
  if (from.node == to.node) {
    from_lock.lock();
  } else {
    std::lock(from_lock, to_lock);
    if (is_directory(from->child(from_name)) || is_directory(to->child(to_name))) {
      from_lock.unlock();
      to_lock.unlock();
      moving_lock.lock();
      std::lock(from_lock, to_lock);
    }
  }

  const bool exchange = flags == RENAME_EXCHANGE;
  const NameSlot source = slot_to_vacate(from, from_name);
  const DirectoryIndex::OwnChange change(from->index, from.get());
  const NameSlot target = slot_for(to, to_name);
  const NodePtr moved = from->child(from_name);
  const NodePtr displaced = to->child(to_name);
  const auto in_the_way = status_at(to.get(), target.stored_name);
  // The store is asked about the source only to choose between errors.
  const auto refusal = [&](int error_number) {
    return entry_error("rename", from_name, status_at(from.get(), source.stored_name) ? error_number : ENOENT);
  };
  if (!in_the_way && exchange) throw refusal(ENOENT);
  if (in_the_way && flags == RENAME_NOREPLACE) throw refusal(EEXIST);
  if (moving_lock && (is_within(to.node, moved) || (exchange && is_within(from.node, displaced)))) {
    throw refusal(EINVAL);
  }

  std::optional<Removal> removal;
  if (in_the_way && !exchange) removal.emplace(*this, to, to_name, target, *in_the_way, Removal::Cause::replaced);
  const auto move = [&] { rename_stored(from.get(), source, to.get(), target, flags, from_name); };
  try {
    fill_slot(to, to_name, target, moved, [&]() REQUIRES(from->entries) {
      exchange ? fill_slot(from, from_name, source, displaced, move) : move();
    });
  } catch (const Error& error) {
    if (removal && means_not_empty(error.error_number())) return false;
    throw;
  }
  unsynced_nodes.note(from.node, from.descriptor);
  // Many FUSE stores ignore the sync of a directory, but make a rename last with a sync of the file.
  if (moved && !unsynced_nodes.syncfs_reaches(*moved)) {
    Descriptor path_fd = open_path_at(to.get(), target.stored_name);
    if (path_fd) unsynced_nodes.note(moved, std::make_shared<Descriptor>(std::move(path_fd)));
  }
  // Between two names of one inode, a rename does nothing.
  if (from.node == to.node && from_name == to_name) return true;
  if (exchange ? moved && moved == displaced
               : removal && removal->has_other_names() && status_at(from.get(), source.stored_name)) {
    return true;
  }

  if (removal) removal->finish();
  if (!exchange) disown(to, to_name);
  from->take_child(from_name);
  to->take_child(to_name);
  if (moved) move_link(moved, from.node, from_name, {to.node, to_name, target.stored_name});
  if (!exchange) {
    from->index.vacate(from.get(), from_name, source);
  } else if (displaced) {
    move_link(displaced, to.node, to_name, {from.node, from_name, source.stored_name});
  }
  return true;
}

void Tree::unlink(const NodePtr& directory, std::string_view name) {
  parts_->try_remove(parts_->enter_to_change(directory, name), std::string(name), 0);
}

void Tree::remove_directory(const NodePtr& directory, std::string_view name) {
  const Entered entered = parts_->enter_to_change(directory, name);
  const std::string key(name);
  if (parts_->try_remove(entered, key, AT_REMOVEDIR)) return;
  parts_->clear_strays(entered, key);
  if (!parts_->try_remove(entered, key, AT_REMOVEDIR)) throw entry_error("remove", name, ENOTEMPTY);
}

void Tree::rename(const NodePtr& from_directory, std::string_view from_name, const NodePtr& to_directory,
                  std::string_view to_name, unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) {
    throw entry_error("rename", from_name, EINVAL);
  }
  const Entered from = parts_->enter_to_change(from_directory, from_name);
  const Entered to = parts_->enter_to_change(to_directory, to_name);
  const std::string source(from_name);
  const std::string target(to_name);
  if (parts_->try_rename(from, source, to, target, flags)) return;
  parts_->clear_strays(to, target);
  if (!parts_->try_rename(from, source, to, target, flags)) throw entry_error("replace", to_name, ENOTEMPTY);
}

}  // namespace gpucryptfs
