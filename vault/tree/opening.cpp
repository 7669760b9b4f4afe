// Opening files that exist.
#include <fcntl.h>
#include <unistd.h>

#include "common/log.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "trees/partial_name.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

std::unique_ptr<StoredFile> open_for_header(const Descriptor& path_fd) {
  // Nobody has read the file yet.
  Descriptor opened = open_regular(path_fd.get(), O_RDONLY | O_NOATIME);
  if (!opened) throw os_error("cannot open a stored file");
  return stored_file_on_disk(std::make_shared<Descriptor>(std::move(opened)));
}

}  // namespace

// A file keeps its id, and with it its attributes and its other names, unless it is damaged or misplaced.
FileIdentity Tree::Parts::identity_to_replace(const Location& location, int path_fd) const {
  const std::optional<FileIdentity> present = identity_of_file(path_fd, writable);
  const Link* link = location.link();
  if (present && (link == nullptr || is_partial_name(link->name) ||
                  proofs.is_proved(link->place(), present->claim(), location.base()))) {
    return *present;
  }
  FileIdentity identity{kernel_random<FileId>()};
  if (link != nullptr) identity.tag = proofs.tags(link->place()).file_tag(link->place(), identity.id);
  return identity;
}

FileHandle Tree::Parts::open(const NodePtr& file, Access access, Purpose purpose) {
  const bool writing = access != Access::read;
  if (writing) {
    check_writable();
    unsynced_nodes.sync_if_many();
  }
  const std::string path = label_of(file);
  if (file->type != S_IFREG) {
    throw entry_error("open", path.empty() ? "/" : path,
                      file->directory         ? EISDIR
                      : file->type == S_IFLNK ? ELOOP
                                              : ENXIO);
  }

  FileHandle handle;  // First, since it takes the node's mutex when it is dropped.
  bool is_emptied = false;
  bool lacks_tag = false;
  {
    const Location location = directories.locate(file, DirectoryCache::Route::by_name);
    file->mutex.is_held();
    const DescriptorPtr path_fd = location.hold_open();
    DescriptorPtr descriptor = file->descriptor;
    if (!file->file || (writing && !file->descriptor_can_write)) {
      // Readers do not open for writing, which sync tools would take for a change. A temporary permission to read is
      // used where needed, since writing a page means reading it, and so does running a program of mode 0100.
      const bool is_upkeep = purpose == Purpose::upkeep;
      const int flags = (writing ? O_RDWR : O_RDONLY) | (is_upkeep && !file->file ? O_NOATIME : 0);
      const auto attempt = [&] { return open_regular(path_fd->get(), flags); };
      Descriptor opened =
          with_permission(path_fd->get(), writing && is_upkeep ? S_IRUSR | S_IWUSR : S_IRUSR, writable, attempt);
      if (!opened) throw entry_error("open", path);
      if (file->file) {
        check_os(dup3(opened.get(), descriptor->get(), O_CLOEXEC), "cannot reopen a file for writing");
      } else {
        descriptor = std::make_shared<Descriptor>(std::move(opened));
      }
      file->descriptor_can_write = writing;
    }
    if (writing) unsynced_nodes.note(file, path_fd);

    std::unique_ptr<File> writer;
    if (file->file) {
      file->file->reload();  // Its other handles may be old.
    } else if (access == Access::replace) {
      const auto change = contents.begin_change();
      writer = contents.create(stored_file_on_disk(descriptor), path, identity_to_replace(location, path_fd->get()));
      file->file = writer->duplicate();
      is_emptied = true;
    } else {
      file->file = contents.open(stored_file_on_disk(descriptor), path);
    }
    file->descriptor = std::move(descriptor);
    handle = FileHandle(file, std::move(writer));

    const Link* link = purpose == Purpose::use ? location.link() : nullptr;
    const Claim claim = handle->identity().claim();
    lacks_tag = link != nullptr && !proofs.tags(link->place()).proves_itself(link->place(), claim);
    if (lacks_tag) check_claim(location, claim, path);
  }
  if (!writing) return handle;
  handle->begin_writing(purpose == Purpose::use ? kTimeToCloseFile : std::chrono::milliseconds());
  if (purpose == Purpose::use && handle->last_recovery()) log_note(quote(path) + ": " + *handle->last_recovery());
  if (lacks_tag) retag_at_next_change(file, *handle);
  if (access == Access::replace && !is_emptied) handle->resize(0);
  return handle;
}

// What is written from now on can then be shown under none of the file's earlier names.
bool Tree::Parts::retag(const FileHandle& file, bool syncs) {
  const std::optional<HeldName> held = hold_name(file.node());
  if (!held || held->status.st_nlink != 1 || is_partial_name(held->link.name)) return false;
  const Place place = held->link.place();
  const FileIdentity identity = file->identity();
  const PlaceTag tag = proofs.tags(place).file_tag(place, identity.id);
  if (tag == identity.tag || !proofs.is_proved(place, identity.claim(), held->directory->get())) return false;
  const Lock lock(file.node()->mutex);  // It puts the time and the mode back.
  file->set_tag(tag, syncs);
  return true;
}

// A sync tool would miss the new tag of a file that keeps its size and time.
void Tree::Parts::retag_at_next_change(const NodePtr& node, File& file) {
  file.before_next_change([this, weak = std::weak_ptr(node)] {
    const NodePtr changed = weak.lock();
    if (!changed) return;
    FileHandle handle;  // First, since it takes the node's mutex when it is dropped.
    Lock lock(changed->mutex);
    handle = FileHandle(changed);
    const DescriptorPtr descriptor = changed->descriptor;
    const bool has_other_names = status_of(descriptor->get()).st_nlink != 1;
    lock.unlock();
    if (has_other_names) return;
    // So that the syncs under the directory's lock are short.
    if (handle->has_unsynced_record()) handle->sync();
    retag(handle, true);
  });
}

FileHandle Tree::open(const NodePtr& file, Access access) { return parts_->open(file, access, Parts::Purpose::use); }

void Tree::truncate(const NodePtr& file, uint64_t size) {
  if (file->type != S_IFREG && !file->directory) throw entry_error("truncate", path_of(file), EINVAL);
  const FileHandle handle = open(file, size == 0 ? Access::replace : Access::write);
  if (size > 0) handle->resize(size);
  handle->flush();
}

void Tree::unwrap_ahead(std::span<const NodePtr> files) {
  parts_->contents.unwrap_ahead(files.size(), [&](size_t index) {
    return open_for_header(*parts_->directories.locate(files[index]).hold_open());
  });
}

void Tree::unwrap_ahead(std::span<const ListedFile> files) {
  Entered directory;
  parts_->contents.unwrap_ahead(files.size(), [&](size_t index) {
    const auto& [parent, listed] = files[index];
    if (parent != directory.node) directory = parts_->enter(parent);
    SharedLock lock(directory->entries);
    if (!directory.descriptor || !directory->index.has_id()) throw entry_error("find", listed.name, ENOENT);
    const NameSlot slot = directory->index.slot_for(parts_->ciphers, directory.get(), listed.name);
    lock.unlock();
    const Descriptor path_fd = open_path_at(directory.get(), slot.stored_name);
    if (!path_fd) throw entry_error("find", listed.name);
    return open_for_header(path_fd);
  });
}

}  // namespace gpucryptfs
