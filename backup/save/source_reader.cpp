#include "backup/save/source_reader.hpp"

#include <unistd.h>

#include <cstring>

#include "trees/host/host_file.hpp"
#include "trees/tree_walk.hpp"

namespace gpucryptfs {
namespace {

// Not cleared, so that a thread which meets only small files touches little of it.
MutableBytes buffer_of_this_thread() {
  using Buffer = std::array<uint8_t, 2 * kLargestChunk>;
  thread_local const std::unique_ptr<Buffer> buffer = std::make_unique_for_overwrite<Buffer>();
  return *buffer;
}

}  // namespace

void SourceReader::read(HostTree& tree, const WalkedEntry& held, SourceEntry& entry, const Ticket& ticket) {
  const DescriptorPtr descriptor = HostTree::descriptor_of(held.entry.node);
  const struct stat& status = entry.saved.status = held.entry.attributes;
  try_for_entry(tree, held, report_, [&] { entry.saved.xattrs = tree.all_xattrs(held, report_); });
  if (S_ISREG(status.st_mode)) read_file(descriptor->get(), held.path.text(), entry, ticket);
  if (S_ISLNK(status.st_mode)) entry.saved.target = tree.read_symlink(held.entry.node);
  entry.may_share_its_number = S_ISREG(status.st_mode) && status.st_nlink > 1 && !has_unique_numbers(descriptor->get());
  entry.is_read = true;
}

void SourceReader::read_stream(int stream, SourceEntry& entry, const Ticket& ticket,
                               std::function<void(ByteView)> check_start) {
  entry.saved.status.st_size = read_range({stream, "the input", entry, ticket, std::move(check_start)}, 0, UINT64_MAX);
  entry.is_read = true;
}

void SourceReader::read_file(int held, const std::string& path, SourceEntry& entry, const Ticket& ticket) {
  struct stat& status = entry.saved.status;
  const Digest stamp = cache_.stamp_of(path, status);
  if (const auto cached = cache_.find(stamp); cached && chunks_.reuse(*cached)) {
    entry.extents.assign(cached->begin(), cached->end());
    entry.stamp = stamp;
    ++unchanged_files_;
    return;
  }

  HostFile file(held, status);
  const Input input{file.get(), "it", entry, ticket};
  off_t size = 0;
  bool has_moved = false;
  bool is_watched = false;
  const bool is_unchanged = read_until_unchanged(file.get(), file.status, [&] {
    entry.outdated.splice(entry.outdated.end(), entry.extents);
    is_watched = watch_for_changes(file.get(), file.status);
    size = read_around_holes(file, [&](uint64_t begin, uint64_t end) {
      // Some files can only be read in order, from their start.
      const bool is_at_start = !std::exchange(has_moved, true) && begin == 0;
      if (!is_at_start || end != UINT64_MAX)
        check_os(lseek(file.get(), static_cast<off_t>(begin), SEEK_SET), "cannot read it");
      return read_range(input, begin, end);
    });
  });
  status = file.status;
  if (!is_unchanged) {
    report_.add({.kind = Finding::Kind::failed,
                 .path = path,
                 .message = "it kept changing while it was read, so its copy may mix old and new contents"});
  } else if (is_watched && size == status.st_size) {
    entry.stamp = cache_.stamp_of(path, status);
  }
  status.st_size = size;
}

// Reads from the descriptor's position, which is `offset`, until `end` or the end of the file. Returns where it ended.
// This thread only cuts, and packs the last chunk, which for most files is the only one.
uint64_t SourceReader::read_range(const Input& input, uint64_t offset, uint64_t end) {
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
  return offset;
}

}  // namespace gpucryptfs
