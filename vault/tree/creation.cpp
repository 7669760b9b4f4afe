// Making entries.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include "common/random.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/tree/side_file.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

mode_t mode_for(const Entered& directory, const Creation& creation) {
  if ((creation.mode & creation.umask) == 0) return creation.mode;
  const Lock lock(directory.node->mutex);
  return has_default_acl(*directory.node, directory.get()) ? creation.mode : creation.mode & ~creation.umask;
}

// Gives a new entry to the caller, and returns its status.
struct stat hand_over(const Entered& directory, const std::string& stored_name,
                      const std::optional<struct stat>& status, const std::optional<Owner>& owner) {
  if (!status) throw os_error("cannot find a new entry", ENOENT);
  if (!owner || (owner->user == status->st_uid && owner->group == status->st_gid) || geteuid() != 0) return *status;

  const Descriptor path_fd(check_os(open_path_at(directory.get(), stored_name).release(), "cannot find a new entry"));
  const gid_t group = (status_of(directory.get()).st_mode & S_ISGID) != 0 ? status->st_gid : owner->group;
  check_os(fchownat(path_fd.get(), "", owner->user, group, AT_EMPTY_PATH), "cannot set a new entry's owner");
  if ((status->st_mode & (S_ISUID | S_ISGID)) != 0) {  // Which chown may have cleared.
    check_os(chmod(path_through(path_fd.get()).c_str(), status->st_mode & ALLPERMS), "cannot set a new entry's mode");
  }
  return status_of(path_fd.get());
}

// Runs a call that makes an entry of this type. A store may make a plain file in its place, as exFAT does for a FIFO,
// or fail after it has made the entry. Either is removed again.
template <typename Call>
void make_or_clear(const Entered& directory, std::string_view name, const NameSlot& slot, mode_t type, Call call) {
  if (status_at(directory.get(), slot.stored_name)) throw entry_error("create", name, EEXIST);
  int error_number = call() < 0 ? errno : 0;
  if (error_number == EEXIST) throw entry_error("create", name, EEXIST);
  const auto made = status_at(directory.get(), slot.stored_name);
  if (made && (made->st_mode & S_IFMT) != type) error_number = EPERM;
  if (error_number == 0) return;
  if (made) unlinkat(directory.get(), slot.stored_name.c_str(), S_ISDIR(made->st_mode) ? AT_REMOVEDIR : 0);
  throw entry_error("create", name, error_number);
}

// The same for a regular file. It needs no look beforehand, since the store answers EEXIST if one was there.
Descriptor create_or_clear(const Entered& directory, std::string_view name, const NameSlot& slot, mode_t mode) {
  Descriptor opened(openat(directory.get(), slot.stored_name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (opened) return opened;
  const int error_number = errno;
  const bool was_refused_early = error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM;
  struct stat made{};
  if (error_number != EEXIST && !was_refused_early &&
      fstatat(directory.get(), slot.stored_name.c_str(), &made, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(made.st_mode) &&
      made.st_size == 0) {
    unlinkat(directory.get(), slot.stored_name.c_str(), 0);
  }
  throw entry_error("create", name, error_number);
}

// Removes the new entry if `finish` throws.
template <typename Finish>
void finish_or_remove(const Entered& directory, const NameSlot& slot, mode_t mode, Finish finish) {
  try {
    finish();
  } catch (...) {
    unlinkat(directory.get(), slot.stored_name.c_str(), S_ISDIR(mode) ? AT_REMOVEDIR : 0);
    throw;
  }
}

}  // namespace

void Tree::Parts::fill_slot_with(const Entered& directory, std::string_view name, const NameSlot& slot,
                                 const std::function<void()>& store_name, const std::function<void()>& make) {
  const DirectoryIndex::OwnChange change(directory->index, directory.get());
  const auto make_and_note = [&] {
    make();
    directory->entries.is_held();
    directory->index.fill(ciphers, slot);
    unsynced_nodes.note(directory.node, directory.descriptor);
  };
  if (slot.side_bytes.empty()) return make_and_note();
  if (is_listed(directory.get(), slot.stored_name)) {
    // What takes the place of a new file may be an old one.
    unsynced_names.sync_name({directory.node, slot}, [&](const auto& /*name*/) {
      write_side_file(directory.get(), slot.stored_name, slot.side_bytes);
    });
    return make_and_note();
  }
  try {
    store_name();
    make_and_note();
  } catch (...) {
    if (!status_at(directory.get(), slot.stored_name)) directory->index.vacate(directory.get(), name, slot);
    throw;
  }
}

void Tree::Parts::fill_slot(const Entered& directory, std::string_view name, const NameSlot& slot, const NodePtr& node,
                            const std::function<void()>& make) {
  const auto store_name = [&] {
    if (!node || !unsynced_names.is_new(*node))
      return write_side_file(directory.get(), slot.stored_name, slot.side_bytes);
    // If this process is killed, its marker has the next writer sync the store.
    const auto change = contents.begin_change();
    write_side_file(directory.get(), slot.stored_name, slot.side_bytes, SideFileSync::later);
    unsynced_names.add(node->inode_number, {directory.node, slot});
    // A sync that began meanwhile has missed this name.
    if (!unsynced_names.is_new(*node)) write_side_file(directory.get(), slot.stored_name, slot.side_bytes);
  };
  fill_slot_with(directory, name, slot, store_name, make);
}

void Tree::Parts::sync_name(const UnsyncedNames::Name& name) {
  try {
    const Entered directory = reach(name.directory);
    const SharedLock lock(directory->entries);
    if (!directory.descriptor || !status_at(directory.get(), name.slot.stored_name)) return;
    write_side_file(directory.get(), name.slot.stored_name, name.slot.side_bytes);
  } catch (const Error& error) {
    // The directory's mode has changed since. An open file can be synced all the same.
    if (error.error_number() != EACCES) throw;
    contents.context().markers.sync_store();
  }
}

void Tree::sync(const NodePtr& node, File& file) {
  parts_->unsynced_names.sync_for_file(*node, [this](const auto& name) { parts_->sync_name(name); });
  // Only the file's writer can record the sync in its header. Without that, the bytes are on the disk all the same.
  FileHandle writer;
  if (parts_->writable && !file.is_being_written() && file.has_unsynced_record()) {
    std::ignore = thrown_by([&] { writer = parts_->open(node, Access::write, Parts::Purpose::upkeep); });
  }
  const std::optional<Link> link = any_link(*node);
  file.sync();
  if (link) link->parent->directory->new_files.remove(parts_->markers(), link->stored_name);
}

Entry Tree::Parts::adopt_new(const Entered& directory, std::string_view name, const NameSlot& slot,
                             const struct stat& status, const Attributes& attributes) {
  Entry entry{nodes.make(status), attributes};
  entry.node->lacks_capability = true;
  if (entry.node->directory) {
    entry.node->directory->entries.is_held();  // In effect, since no other thread knows the node yet.
    entry.node->directory->index.start_empty(ciphers);
    entry.node->directory->is_scanned = true;
  }
  Link link(directory.node, name, slot);
  disown(directory, link.name);
  add_link(entry.node, std::move(link));
  return entry;
}

Entry Tree::Parts::make_entry(const NodePtr& directory, std::string_view name, const Creation& creation,
                              const std::function<int(int directory, const NameSlot& slot, mode_t mode)>& call) {
  const Entered entered = enter_to_change(directory, name);
  const mode_t mode = mode_for(entered, creation);
  const Lock lock(entered->entries);
  const Changing changing = begin_naming(entered, name);
  const NameSlot slot = slot_for(entered, name, changing);
  struct stat status{};
  Attributes attributes{};
  fill_slot(entered, name, slot, nullptr, [&] {
    make_or_clear(entered, name, slot, mode & S_IFMT, [&] { return call(entered.get(), slot, mode); });
    finish_or_remove(entered, slot, mode, [&] {
      status = hand_over(entered, slot.stored_name, status_at(entered.get(), slot.stored_name), creation.owner);
      attributes = to_plain(status, std::nullopt, entered.get(), slot.stored_name);
    });
  });
  return adopt_new(entered, name, slot, status, attributes);
}

CreatedFile Tree::create(const NodePtr& directory, std::string_view name, const Creation& creation,
                         std::string_view final_name) {
  const Entered entered = parts_->enter_to_change(directory, name);
  const mode_t mode = mode_for(entered, creation) & ALLPERMS;
  std::string label = label_of(directory);
  label.append(label.empty() ? "" : "/").append(name);
  const auto change = parts_->contents.begin_change();

  const Lock lock(entered->entries);
  const Changing changing = parts_->begin_naming(entered, name);
  const NameSlot slot = parts_->slot_for(entered, name, changing);
  const Place place{changing.epoch->id, slot.place.directory, std::string(final_name)};
  FileIdentity identity{kernel_random<FileId>()};
  identity.tag = parts_->proofs.tags(place).file_tag(place, identity.id);
  DescriptorPtr descriptor;
  std::unique_ptr<File> file;
  struct stat status{};
  const bool may_defer_name = parts_->may_defer_names && parts_->unsynced_nodes.syncfs_reaches(*directory);
  const uint64_t period = may_defer_name ? parts_->unsynced_names.period() : 0;
  const auto store_name = [&] {
    write_side_file(entered.get(), slot.stored_name, slot.side_bytes,
                    period != 0 ? SideFileSync::later : SideFileSync::now);
  };
  parts_->fill_slot_with(entered, name, slot, store_name, [&] {
    descriptor = std::make_shared<Descriptor>(create_or_clear(entered, name, slot, mode));
    finish_or_remove(entered, slot, mode, [&] {
      file = parts_->contents.create(stored_file_on_disk(descriptor), label, identity);
      // Some stores give an open file another inode number than its name has.
      const auto made =
          parts_->may_defer_names ? status_of(descriptor->get()) : status_at(entered.get(), slot.stored_name);
      status = hand_over(entered, slot.stored_name, made, creation.owner);
      if (period != 0 && !slot.side_bytes.empty()) parts_->unsynced_names.add(status.st_ino, {directory, slot});
    });
  });

  Entry entry = parts_->adopt_new(entered, name, slot, status, parts_->to_plain(status, std::nullopt, -1, ""));
  const NodePtr node = entry.node;
  node->made_in_period = period;
  entered->new_files.add(parts_->markers(), slot.stored_name);
  const Lock node_lock(node->mutex);
  parts_->unsynced_nodes.note(node, descriptor);
  node->descriptor = std::move(descriptor);
  node->descriptor_can_write = true;
  node->file = file->duplicate();
  if (final_name != name) node->partial_claim = std::make_unique<Claim>(identity.claim());
  return {std::move(entry), FileHandle(node, std::move(file))};
}

Entry Tree::make_directory(const NodePtr& directory, std::string_view name, const Creation& creation) {
  Creation typed = creation;
  typed.mode = S_IFDIR | (creation.mode & ALLPERMS);
  return parts_->make_entry(directory, name, typed, [](int parent, const NameSlot& slot, mode_t mode) {
    return mkdirat(parent, slot.stored_name.c_str(), mode & ALLPERMS);
  });
}

Entry Tree::make_node(const NodePtr& directory, std::string_view name, const Creation& creation, dev_t device) {
  if (S_ISREG(creation.mode) || (creation.mode & S_IFMT) == 0) {
    return create(directory, name, creation).entry;
  }
  return parts_->make_entry(directory, name, creation, [&](int parent, const NameSlot& slot, mode_t mode) {
    return mknodat(parent, slot.stored_name.c_str(), mode, device);
  });
}

Entry Tree::link(const NodePtr& node, const NodePtr& directory, std::string_view name) {
  const Entered entered = parts_->enter_to_change(directory, name);
  if (node->directory) throw entry_error("link a directory as", name, EPERM);
  parts_->prepare_to_move(node);
  const DescriptorPtr path_fd = parts_->directories.locate(node).hold_open();
  for (bool is_done = false; !is_done;) {
    const std::optional<Link> source = any_link(*node);
    const DescriptorPtr source_directory = source ? parts_->directories.descriptor_of(source->parent) : nullptr;
    const ino_t source_number = (source ? source->parent : directory)->inode_number;
    const Lock lock(entered->entries);
    // The source's directory is locked, so that its tag stays.
    const Changing changing = parts_->begin_naming(entered, name, {source_number, source_number, source_number});
    const std::optional<Link> now = any_link(*node);
    if (now && (!source || now->parent != source->parent)) continue;
    std::vector<Claim> claims = parts_->claims_of(path_fd->get(), node);
    const auto is_unproved = [&](const Claim& claim) {
      const Lock node_lock(node->mutex);
      if (node->partial_claim && *node->partial_claim == claim) return false;
      // An inode with no name that is known was checked under the one that it had.
      return now && source_directory && !parts_->proofs.is_proved(now->place(), claim, source_directory->get());
    };
    if (std::ranges::any_of(claims, is_unproved)) {
      throw status_at(source_directory->get(), now->stored_name) ? misplaced_error(now->name)
                                                                 : entry_error("link", name, ESTALE);
    }
    parts_->nodes.list(node);
    const NameSlot slot = parts_->slot_for(entered, name, changing);
    const DirectoryIndex::OwnChange change(entered->index, entered.get());
    parts_->vouch(entered, slot, claims, parts_->unsynced_names.is_new(*node), [&]() REQUIRES(entered->entries) {
      parts_->fill_slot(entered, name, slot, node, [&] {
        const std::string through = path_through(path_fd->get());
        make_or_clear(entered, name, slot, node->type, [&] {
          return linkat(AT_FDCWD, through.c_str(), entered.get(), slot.stored_name.c_str(), AT_SYMLINK_FOLLOW);
        });
      });
    });
    if (node->made_in_period != 0) entered->new_files.add(parts_->markers(), slot.stored_name);
    Link link(directory, name, slot);
    parts_->disown(entered, link.name);
    add_link(node, std::move(link));
    is_done = true;
  }
  return {node, attributes(node)};
}

}  // namespace gpucryptfs
