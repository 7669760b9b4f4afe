// Open files. Locks and copy_file_range are left to the kernel, which does both for a local mount by itself.
#include <fcntl.h>
#include <unistd.h>

#include "daemon/fuse/filesystem.hpp"
#include "daemon/fuse/request.hpp"

namespace gpucryptfs {
namespace {

// A larger file's first read spends its time on copies, not on the trip through the kernel.
constexpr off_t kLargestFileSentAtOpen = 64 * kKiB;

// Wraps any call that can report a lost write. The size that the kernel has cached includes that write, so without this
// the next open would append beyond the real end.
template <typename Action>
void expiring_on_failure(Filesystem& fs, const OpenedFile& opened, Action action) {
  try {
    action();
  } catch (...) {
    fs.expire_attributes(*opened.inode);
    throw;
  }
}

// Registers the open file, and tells the kernel in `info` how to treat it.
CacheUse add_handle(Filesystem& fs, std::shared_ptr<Inode> inode, std::shared_ptr<PlainFile> file,
                    const Attributes& attributes, fuse_file_info& info) {
  const int access = info.flags & O_ACCMODE;
  const bool prefer_direct = fs.options.direct_io || (access == O_WRONLY && fs.options.direct_writes);
  const CacheUse use = inode->cache.opened(access != O_RDONLY, prefer_direct, attributes, *file);
  info.direct_io = use.direct;
  info.keep_cache = use.keep_pages;
  info.noflush = access == O_RDONLY;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 15)
  info.parallel_direct_writes = use.direct;
#endif
  info.fh = fs.files.add(std::make_shared<OpenedFile>(OpenedFile{.inode = std::move(inode),
                                                                 .file = std::move(file),
                                                                 .writable = access != O_RDONLY,
                                                                 .may_be_mapped = access == O_RDWR,
                                                                 .direct = use.direct}));
  return use;
}

// Puts a small file into the kernel's cache as it is opened, which spares its reader a request. Returns whether the
// kernel may keep what it has got. The kernel locks each page meanwhile. That would deadlock beside a read that waits
// for us, but the kernel has no open file yet through which it could read.
bool send_contents(Filesystem& fs, Inode& inode, PlainFile& file, size_t size, uint64_t reports_before) {
  bool is_sent = false;
  try {
    file.read_alone(0, size, [&](std::span<const ByteView> pieces) {
      if (pieces.size() != 1) return;
      fuse_bufvec contents{};  // NOLINT(bugprone-invalid-enum-default-initialization): no flags
      contents.count = 1;
      contents.buf[0].size = pieces[0].size();
      contents.buf[0].mem = const_cast<uint8_t*>(pieces[0].data());
      is_sent = fuse_lowlevel_notify_store(fs.session, inode.node->id, 0, &contents, FUSE_BUF_NO_SPLICE) == 0;
    });
    // Beside a writer in another process, the kernel may have heard of a newer version first.
    if (inode.cache.report_count() == reports_before || inode.cache.cache_matches(fs.tree.attributes(inode.node), file))
      return is_sent;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever reads the file gets the error
  }
  fs.expire_attributes(inode);
  return false;
}

void remove_handle(Filesystem& fs, const fuse_file_info& info) {
  const std::shared_ptr<OpenedFile> opened = fs.files.remove(info.fh);
  opened->inode->cache.closed(opened->writable, opened->file->size());
}

bool is_root(fuse_req_t request) { return fuse_req_ctx(request)->uid == 0; }

Access access_for(int flags) {
  if ((flags & O_TRUNC) != 0) return Access::replace;
  return (flags & O_ACCMODE) == O_RDONLY ? Access::read : Access::write;
}

// With an old size the kernel would cut reads short and append in the middle.
void check_kernels_size(Filesystem& fs, fuse_req_t request, Inode& inode, const PlainFile& file,
                        const Attributes& attributes, Access access) {
  switch (inode.cache.news_for_kernel(attributes.st_size, file.losses_before_opening(), fuse_req_ctx(request)->pid)) {
    case CachePolicy::News::none:
      return;
    case CachePolicy::News::first:
      throw os_error("cannot open a file that has changed", ESTALE);  // The kernel looks it up, and tries once more.
    case CachePolicy::News::again:
      fs.expire_attributes(inode);
      if (access != Access::read) throw os_error("cannot write a file that another process is changing", EBUSY);
  }
}

void on_open(Filesystem& fs, fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  fs.note_use();
  const std::shared_ptr<Inode> inode = fs.inodes.at(number);
  const Access access = access_for(info->flags);
  fs.check_path(inode->node);
  Lock opening(inode->opening);
  const uint64_t reports = inode->cache.report_count();
  std::shared_ptr<PlainFile> file =
      access == Access::read ? fs.tree.open(inode->node) : shared_file(fs.live().open(live_node(inode->node), access));
  const Attributes attributes = fs.tree.attributes(inode->node);
  if (access != Access::replace) check_kernels_size(fs, request, *inode, *file, attributes, access);
  inode->note_mode(attributes.st_mode);
  if (access == Access::replace && inode->set_id && (Request::current().must_clear_set_id() || !is_root(request))) {
    fs.clear_set_id_bits(*inode);
  }
  // A program that only opens a file must not pay for RSA.
  const bool key_is_cheap =
      access == Access::read && (!fs.scan_ahead || fs.scan_ahead->note_open({live_node(inode->node), attributes}));
  const CacheUse use = add_handle(fs, inode, std::move(file), attributes, *info);
  if (key_is_cheap && use.is_first && attributes.st_size > 0 && attributes.st_size <= kLargestFileSentAtOpen &&
      (info->flags & O_DIRECT) == 0) {
    info->keep_cache = send_contents(fs, *inode, *fs.files.at(info->fh)->file, attributes.st_size, reports);
  }
  opening.unlock();
  if (fuse_reply_open(request, info) != 0) remove_handle(fs, *info);
}

void on_create(Filesystem& fs, fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
               fuse_file_info* info) {
  fs.note_use();
  CreatedFile created;
  try {
    created = fs.live().create(fs.current_node_at(parent), name, creation_by(request, mode));
  } catch (const Error& error) {
    // Another writer has made it since the kernel last looked. This makes the kernel look again, and open it.
    if (error.error_number() == EEXIST && (info->flags & O_EXCL) == 0) throw os_error("cannot create a file", ESTALE);
    throw;
  }
  std::shared_ptr<Inode> inode = fs.inodes.remember(plain_entry(created.entry));
  const fuse_entry_param description = fs.describe(*inode, created.entry.attributes);
  inode->note_mode(description.attr.st_mode);
  add_handle(fs, std::move(inode), shared_file(std::move(created.file)), description.attr, *info);
  if (fuse_reply_create(request, &description, info) != 0) {
    remove_handle(fs, *info);
    fs.inodes.forget(description.ino, 1);
  }
  fs.shed_inodes();
  fs.top_up_keys();
}

// The kernel takes a short reply for the end of the file, so damage anywhere in the range fails all of it. It then
// asks again page by page for what the reader really needs.
void answer_read(const Filesystem& fs, fuse_req_t request, const OpenedFile& opened, size_t size, off_t offset) {
  const PieceSink reply = [request](std::span<const ByteView> pieces) {
    std::vector<iovec> parts(pieces.size());
    std::ranges::transform(pieces, parts.begin(),
                           [](ByteView piece) { return iovec{const_cast<uint8_t*>(piece.data()), piece.size()}; });
    fuse_reply_iov(request, parts.data(), static_cast<int>(parts.size()));
  };
  // The kernel's requests are then batches that overlap, and each stays in the cache of one core.
  if (fs.kernel_reads_far_ahead && !opened.direct) {
    opened.file->read_alone(offset, size, reply);
  } else {
    opened.file->read(offset, size, reply);
  }
}

void on_read(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, size_t size, off_t offset,
             fuse_file_info* info) {
  constexpr size_t kSmallestBulkRead = 128 * kKiB;
  constexpr std::chrono::milliseconds kTimeToNextSmallRead{10};
  const std::shared_ptr<OpenedFile> opened = fs.files.at(info->fh);
  if (size < kSmallestBulkRead) fs.bulk_reads.narrow_for(kTimeToNextSmallRead);
  if (opened->direct || size < kSmallestBulkRead) return answer_read(fs, request, *opened, size, offset);
  fs.bulk_reads.run([&fs, request, opened, size, offset] {
    try {
      answer_read(fs, request, *opened, size, offset);
    } catch (...) {
      reply_current_exception(request);
    }
  });
}

void on_write(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, const char* bytes, size_t size, off_t offset,
              fuse_file_info* info) {
  const std::shared_ptr<OpenedFile> opened = fs.files.at(info->fh);
  const ByteView data = bytes_of({bytes, size});
  if (opened->inode->set_id && Request::current().must_clear_set_id()) fs.clear_set_id_bits(*opened->inode);
  expiring_on_failure(fs, *opened, [&] {
    try {
      if (std::optional<PageBuffer> holder = Request::current().take_buffer()) {
        opened->live_file().write(offset, data, std::move(*holder));
      } else {
        opened->live_file().write(offset, data);
      }
    } catch (...) {
      if (info->writepage != 0) ++fs.failed_mapped_writes;
      throw;
    }
    // The kernel follows only a cached write with the fsync that O_SYNC and O_DSYNC ask for.
    if (opened->direct && info->writepage == 0 && (info->flags & O_DSYNC) != 0)
      fs.live().sync(live_node(opened->inode->node), opened->live_file());
  });
  fuse_reply_write(request, size);
}

// The last chance for a lost write to reach the program, since nobody hears of an error in RELEASE.
void on_flush(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info) {
  const std::shared_ptr<OpenedFile> opened = fs.files.at(info->fh);
  if (opened->writable) {
    expiring_on_failure(fs, *opened, [&] { opened->live_file().flush(); });
    if (!opened->direct)
      opened->inode->cache.written_through_cache(fs.tree.attributes(opened->inode->node), *opened->file);
  }
  reply_done(request);
}

void on_fsync(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, int /*data_only*/, fuse_file_info* info) {
  const std::shared_ptr<OpenedFile> opened = fs.files.at(info->fh);
  expiring_on_failure(fs, *opened, [&] { fs.live().sync(live_node(opened->inode->node), opened->live_file()); });
  reply_done(request);
}

void on_release(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info) {
  fs.note_use();
  remove_handle(fs, *info);
  reply_done(request);
}

// The kernel holds the inode's lock, so the size cannot change meanwhile.
void on_fallocate(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, int mode, off_t offset, off_t length,
                  fuse_file_info* info) {
  const int action = mode & ~FALLOC_FL_KEEP_SIZE;
  if (action != 0 && action != FALLOC_FL_PUNCH_HOLE && action != FALLOC_FL_ZERO_RANGE) {
    throw os_error("cannot allocate in this mode", EOPNOTSUPP);
  }
  const std::shared_ptr<OpenedFile> opened = fs.files.at(info->fh);
  if (opened->inode->set_id && !is_root(request)) fs.clear_set_id_bits(*opened->inode);  // The kernel sends no flag.
  File& file = opened->live_file();
  const auto end = static_cast<uint64_t>(offset + length);
  if (action != 0) file.punch(offset, length);
  if (action != FALLOC_FL_PUNCH_HOLE) file.reserve(offset, length);
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0 && end > file.size()) file.resize(end);
  reply_done(request);
}

// The kernel sends only SEEK_DATA and SEEK_HOLE.
void on_lseek(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, off_t offset, int whence,
              fuse_file_info* info) {
  const std::shared_ptr<OpenedFile> opened = fs.files.at(info->fh);
  const auto found = whence == SEEK_DATA ? opened->file->next_data(offset) : opened->file->next_hole(offset);
  if (found) {
    fuse_reply_lseek(request, static_cast<off_t>(*found));
  } else {
    fuse_reply_err(request, ENXIO);
  }
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = operation<on_open>;
  operations.create = operation<on_create>;
  operations.read = operation<on_read>;
  operations.write = operation<on_write>;
  operations.flush = operation<on_flush>;
  operations.fsync = operation<on_fsync>;
  operations.release = operation<on_release>;
  operations.fallocate = operation<on_fallocate>;
  operations.lseek = operation<on_lseek>;
}

}  // namespace gpucryptfs
