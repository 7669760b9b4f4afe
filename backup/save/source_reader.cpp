#include "backup/save/source_reader.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <unistd.h>

#include <cstring>

#include "storage/store_calls.hpp"
#include "trees/xattr_list.hpp"
#include "vault/transfer/host_source.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kCannotRead = "cannot read it";

// Not cleared, so that a thread which meets only small files touches little of it.
MutableBytes buffer_of_this_thread() {
  using Buffer = std::array<uint8_t, 2 * kLargestChunk>;
  thread_local const std::unique_ptr<Buffer> buffer = std::make_unique_for_overwrite<Buffer>();
  return *buffer;
}

}  // namespace

std::string SourceEntry::host_path() const {
  const std::string_view below = std::string_view(saved.path).substr(source->name.size());
  return std::string(source->path == "/" && !below.empty() ? "" : source->path).append(below);
}

void SourceReader::read(int pinned, SourceEntry& entry, const Ticket& ticket) {
  try {
    entry.saved.xattrs = read_all_xattrs(pinned);
  } catch (const Error& error) {
    report_.add({.kind = Finding::Kind::failed, .path = entry.host_path(), .message = error.what()});
  }
  if (S_ISREG(entry.saved.status.st_mode)) read_file(pinned, entry, ticket);
  if (S_ISLNK(entry.saved.status.st_mode)) {
    std::array<char, PATH_MAX> target{};
    const size_t size = check_os(readlinkat(pinned, "", target.data(), target.size()), kCannotRead);
    entry.saved.target.assign(target.data(), size);
  }
  const struct stat& status = entry.saved.status;
  entry.may_share_its_number = S_ISREG(status.st_mode) && status.st_nlink > 1 && !has_unique_numbers(pinned);
  entry.is_read = true;
}

void SourceReader::read_stream(int stream, SourceEntry& entry, const Ticket& ticket,
                               std::function<void(ByteView)> check_start) {
  entry.saved.status.st_size = read_range({stream, "the input", entry, ticket, std::move(check_start)}, 0, UINT64_MAX);
  entry.is_read = true;
}

void SourceReader::read_file(int pinned, SourceEntry& entry, const Ticket& ticket) {
  struct stat& status = entry.saved.status;
  const std::string path = entry.host_path();
  const Digest stamp = cache_.stamp_of(path, status);
  if (const auto cached = cache_.find(stamp); cached && chunks_.reuse(*cached)) {
    entry.extents.assign(cached->begin(), cached->end());
    entry.stamp = stamp;
    ++unchanged_files_;
    return;
  }

  Descriptor file = open_regular(pinned, O_RDONLY | O_NOATIME);
  if (!file) file = Descriptor(check_os(open_regular(pinned, O_RDONLY).release(), kCannotRead));
  const Input input{file.get(), "it", entry, ticket};
  off_t size = 0;
  bool has_read = false;
  bool is_watched = false;
  const bool is_unchanged = read_until_unchanged(file.get(), status, [&] {
    if (std::exchange(has_read, true)) check_os(lseek(file.get(), 0, SEEK_SET), kCannotRead);
    entry.outdated.splice(entry.outdated.end(), entry.extents);
    is_watched = watch_for_changes(file.get(), status);
    const bool may_have_holes = status.st_blocks * S_BLKSIZE < status.st_size;
    size = may_have_holes ? read_around_holes(input, status.st_size) : read_range(input, 0, UINT64_MAX);
  });
  if (!is_unchanged) {
    report_.add({.kind = Finding::Kind::failed,
                 .path = path,
                 .message = "it kept changing while it was read, so its copy may mix old and new contents"});
  } else if (is_watched && size == status.st_size) {
    entry.stamp = cache_.stamp_of(path, status);
  }
  status.st_size = size;
}

// Returns the file's size.
off_t SourceReader::read_around_holes(const Input& input, off_t size) {
  for (off_t end = 0; end < size;) {
    const off_t data = lseek(input.file, end, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    if (data < 0 && end == 0) return read_range(input, 0, UINT64_MAX);
    if (check_os(data, kCannotRead) >= size) break;
    const off_t hole = std::clamp(check_os(lseek(input.file, data, SEEK_HOLE), kCannotRead), data + 1, size);
    check_os(lseek(input.file, data, SEEK_SET), kCannotRead);
    end = read_range(input, data, hole);
    if (end < hole) return end;
  }
  return size;
}

// Reads from the descriptor's position, which is `offset`, until `end` or the end of the file. Returns where it ended.
// This thread only cuts, and packs the last chunk, which for most files is the only one.
off_t SourceReader::read_range(const Input& input, uint64_t offset, uint64_t end) {
  const MutableBytes buffer = buffer_of_this_thread();
  MutableBytes held = buffer.first(0);
  for (bool has_ended = false; !has_ended || !held.empty();) {
    const size_t length = chunker_.cut(held);
    if (!has_ended && length == held.size() && length < kLargestChunk) {
      std::memmove(buffer.data(), held.data(), held.size());
      const size_t room = buffer.size() - held.size();
      const size_t wanted = std::min(room, end - offset - held.size());
      const size_t count = read_fully(input.file, buffer.subspan(held.size(), wanted), input.name);
      held = buffer.first(held.size() + count);
      has_ended = count < room;
      continue;
    }
    const ByteView chunk = held.first(length);
    if (offset == 0 && input.check_start) input.check_start(held);
    Extent& extent = input.entry.extents.emplace_back(Extent{offset, static_cast<uint32_t>(length)});
    held = held.subspan(length);
    offset += length;
    bytes_read_ += length;
    report_.advance(length);
    as_store_step([&] {
      if (has_ended && held.empty()) {
        extent.id = chunks_.add(chunk);
        return;
      }
      packers_.post([this, &extent, ticket = input.ticket, copy = Bytes(chunk.begin(), chunk.end())] {
        extent.id = chunks_.add(copy);
      });
    });
  }
  return static_cast<off_t>(offset);
}

}  // namespace gpucryptfs
