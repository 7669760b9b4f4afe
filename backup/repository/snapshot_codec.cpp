#include "backup/repository/snapshot_codec.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kFrameSize = kMiB;
constexpr uint32_t kNanosecondsInSecond = 1'000'000'000;
// With these, a few forged bytes cannot expand into an entry that fills the memory.
constexpr uint64_t kMostExtents = uint64_t{1} << 26U;
constexpr size_t kLargestList = 64 * kMiB;
// No argument of a command can hold a zero byte, so no user's tag is taken for it.
constexpr std::string_view kPartialTag{"\0partial", 8};

void put_time(Bytes& output, timespec time) {
  put_number<uint64_t>(output, time.tv_sec);
  put_number<uint32_t>(output, time.tv_nsec);
}

timespec read_time(FieldReader& fields) {
  const timespec time{.tv_sec = static_cast<time_t>(fields.number<uint64_t>()), .tv_nsec = fields.number<uint32_t>()};
  if (time.tv_nsec >= kNanosecondsInSecond) throw malformed_backup();
  return time;
}

void put_texts(Bytes& output, const std::vector<std::string>& texts) {
  put_number<uint32_t>(output, texts.size());
  for (const std::string& text : texts) put_text(output, text);
}

std::vector<std::string> read_texts(FieldReader& fields) {
  std::vector<std::string> texts;
  size_t memory = 0;
  for (auto count = fields.number<uint32_t>(); count > 0; --count) {
    memory += sizeof(std::string) + texts.emplace_back(fields.text()).size();
    if (memory > kLargestList) throw malformed_backup();
  }
  return texts;
}

bool stays_below(const std::string& path) {
  const std::string framed = "/" + path + "/";
  const auto has = [&](std::string_view part) { return framed.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has({"\0", 1});
}

}  // namespace

SavedEntry read_entry(FieldReader& fields) {
  SavedEntry entry{.path = fields.text()};
  struct stat& status = entry.status;
  status.st_mode = fields.number<uint32_t>();
  status.st_uid = fields.number<uint32_t>();
  status.st_gid = fields.number<uint32_t>();
  status.st_mtim = read_time(fields);
  status.st_atim = read_time(fields);
  status.st_size = static_cast<off_t>(fields.number<uint64_t>());
  status.st_rdev = fields.number<uint64_t>();
  entry.link_group = fields.number<uint64_t>();
  entry.target = fields.text();
  const std::vector<std::string> xattrs = read_texts(fields);
  if (!stays_below(entry.path) || status.st_size < 0 || xattrs.size() % 2 != 0) throw malformed_backup();
  for (size_t i = 0; i < xattrs.size(); i += 2) {
    entry.xattrs.push_back({xattrs[i], Bytes(xattrs[i + 1].begin(), xattrs[i + 1].end())});
  }
  entry.extents = read_extents(fields, status.st_size);
  return entry;
}

void put_extents(Bytes& output, std::span<const Extent> extents) {
  if (extents.size() > kMostExtents) throw Error("a file is too large for a snapshot; exclude it");
  put_number<uint64_t>(output, extents.size());
  for (const Extent& extent : extents) {
    put_number(output, extent.offset);
    put_number(output, extent.length);
    put_raw(output, extent.id);
  }
}

std::vector<Extent> read_extents(FieldReader& fields, uint64_t file_size) {
  auto count = fields.number<uint64_t>();
  if (count > kMostExtents) throw malformed_backup();
  std::vector<Extent> extents;
  for (uint64_t end = 0; count > 0; --count) {
    const Extent extent{fields.number<uint64_t>(), fields.number<uint32_t>(), fields.fixed<ChunkId>()};
    if (extent.length == 0 || extent.offset < end || extent.offset > file_size ||
        extent.length > file_size - extent.offset) {
      throw malformed_backup();
    }
    end = extent.end();
    extents.push_back(extent);
  }
  return extents;
}

void put_entry(Bytes& output, const SavedEntry& entry) {
  const struct stat& status = entry.status;
  put_text(output, entry.path);
  put_number<uint32_t>(output, status.st_mode);
  put_number<uint32_t>(output, status.st_uid);
  put_number<uint32_t>(output, status.st_gid);
  put_time(output, status.st_mtim);
  put_time(output, status.st_atim);
  put_number<uint64_t>(output, status.st_size);
  put_number<uint64_t>(output, status.st_rdev);
  put_number(output, entry.link_group);
  put_text(output, entry.target);
  put_number<uint32_t>(output, 2 * entry.xattrs.size());
  for (const PlainXattr& xattr : entry.xattrs) {
    put_text(output, xattr.name);
    put_text(output, text_of(xattr.value));
  }
  put_extents(output, entry.extents);
}

void SnapshotEncoder::add(const SavedEntry& entry) {
  put_entry(entries_, entry);
  add_frames(kFrameSize);
}

void SnapshotEncoder::add_frames(size_t least_size) {
  ByteView rest = entries_;
  while (rest.size() >= least_size) {
    const ByteView plain = rest.first(std::min(rest.size(), kFrameSize));
    put_number<uint32_t>(frames_, plain.size());
    put_text(frames_, text_of(compress_chunk(plain)));
    rest = rest.subspan(plain.size());
  }
  entries_.erase(entries_.begin(), entries_.end() - std::ssize(rest));
}

Bytes SnapshotEncoder::finish(FormatVersion version, const SnapshotHead& head) {
  add_frames(1);
  put_number<uint32_t>(frames_, 0);
  Bytes start = encode_start(version, "snapshot", head.name);
  put_time(start, head.time);
  put_text(start, head.host);
  std::vector<std::string> tags = head.tags;
  if (head.is_partial) tags.emplace_back(kPartialTag);
  put_texts(start, tags);
  put_texts(start, head.sources);
  put_number(start, head.files);
  put_number(start, head.bytes);
  frames_.insert(frames_.begin(), start.begin(), start.end());
  return std::move(frames_);
}

SnapshotHead decode_snapshot(FormatVersion version, FieldReader fields, const std::string& name,
                             const std::function<void(SavedEntry)>& visit) {
  check_start(version, fields, "snapshot", name);
  SnapshotHead head{.name = name,
                    .time = read_time(fields),
                    .host = fields.text(),
                    .tags = read_texts(fields),
                    .sources = read_texts(fields),
                    .files = fields.number<uint64_t>(),
                    .bytes = fields.number<uint64_t>()};
  head.is_partial = std::erase(head.tags, kPartialTag) > 0;
  if (!visit) return head;

  Bytes frame;
  FieldReader entries([&] {
    const auto size = fields.number<uint32_t>();
    if (size == 0) return ByteView();
    const std::string stored = fields.text();
    frame = expand_chunk(Bytes(stored.begin(), stored.end()), size);
    return ByteView(frame);
  });
  while (!entries.at_end()) visit(read_entry(entries));
  return head;
}

}  // namespace gpucryptfs
