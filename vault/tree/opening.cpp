// Opening files that exist.
#include <fcntl.h>
#include <unistd.h>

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

FileHandle Tree::open(const NodePtr& file, Access access) {
  const bool writing = access != Access::read;
  if (writing) {
    parts_->check_writable();
    parts_->unsynced_nodes.sync_if_many();
  }
  const std::string path = label_of(file);
  if (file->type != S_IFREG) {
    throw entry_error("open", path.empty() ? "/" : path,
                      file->directory         ? EISDIR
                      : file->type == S_IFLNK ? ELOOP
                                              : ENXIO);
  }

  FileHandle handle;
  {
    const Location location = parts_->directories.locate(file, DirectoryCache::Route::by_name);
    file->mutex.is_held();
    const DescriptorPtr path_fd = location.hold_open();
    DescriptorPtr descriptor = file->descriptor;
    if (!file->file || (writing && !file->descriptor_can_write)) {
      // Readers do not open for writing, which sync tools would take for a change. A temporary permission to read is
      // used where needed, since writing a page means reading it, and so does running a program of mode 0100.
      const auto attempt = [&] { return open_regular(path_fd->get(), writing ? O_RDWR : O_RDONLY); };
      Descriptor opened = with_permission(path_fd->get(), S_IRUSR, parts_->writable, attempt);
      if (!opened) throw entry_error("open", path);
      if (file->file) {
        check_os(dup3(opened.get(), descriptor->get(), O_CLOEXEC), "cannot reopen a file for writing");
      } else {
        descriptor = std::make_shared<Descriptor>(std::move(opened));
      }
      file->descriptor_can_write = writing;
    }
    if (writing) parts_->unsynced_nodes.note(file, path_fd);
    if (!file->file) {
      Contents& contents = parts_->contents;
      const auto change = access == Access::replace ? contents.begin_change() : nullptr;
      file->file = access == Access::replace ? contents.create(stored_file_on_disk(descriptor), path)
                                             : contents.open(stored_file_on_disk(descriptor), path);
      file->descriptor = std::move(descriptor);
      return FileHandle(file);
    }
    handle = FileHandle(file);
  }
  if (!parts_->writable) handle->reload();  // Its other handles may be old.
  if (access == Access::replace) handle->resize(0);
  return handle;
}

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
    const NameSlot slot = directory->index.slot_for(parts_->cipher, directory.get(), listed.name);
    lock.unlock();
    const Descriptor path_fd = open_path_at(directory.get(), slot.stored_name);
    if (!path_fd) throw entry_error("find", listed.name);
    return open_for_header(path_fd);
  });
}

}  // namespace gpucryptfs
