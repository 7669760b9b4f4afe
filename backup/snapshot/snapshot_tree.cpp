#include "backup/snapshot/snapshot_tree.hpp"

#include <unistd.h>

namespace gpucryptfs {
namespace {

constexpr size_t kRecentChunks = 32;

}  // namespace

SnapshotTree::SnapshotTree(const BackupStore& store, const std::string& snapshot) : extents_(store) {
  SavedEntry top;
  top.status.st_mode = S_IFDIR | 0555;
  top.status.st_uid = geteuid();
  top.status.st_gid = getegid();
  top.status.st_mtim = top.status.st_atim = read_snapshot(store, snapshot).time;
  // The paths themselves would take memory by the square of the depth.
  const auto digest_of = [](std::string_view path) { return sha256({bytes_of(path)}); };
  std::unordered_map<Digest, uint64_t, ChunkIdHash> directories{{digest_of(""), add_node(top, kTop)}};
  std::unordered_map<uint64_t, uint64_t> link_groups;

  read_snapshot(store, snapshot, [&](SavedEntry entry) {
    const std::string path = std::exchange(entry.path, {});
    const size_t name_start = path.rfind('/') + 1;
    const auto found =
        directories.find(digest_of(std::string_view(path).substr(0, std::max<size_t>(name_start, 1) - 1)));
    if (found == directories.end()) throw malformed_backup();
    const uint64_t parent = found->second;
    const bool is_directory = S_ISDIR(entry.status.st_mode);
    uint64_t unlinked = 0;
    uint64_t& number = is_directory            ? directories[digest_of(path)]
                       : entry.link_group != 0 ? link_groups[entry.link_group]
                                               : unlinked;
    if (number == 0) number = add_node(std::move(entry), parent);
    ++nodes_[(is_directory ? parent : number) - kTop].entry.status.st_nlink;
    nodes_[parent - kTop].children.push_back({path.substr(name_start), number});
  });
  for (Node& directory : nodes_) std::ranges::sort(directory.children, {}, &Child::name);
}

uint64_t SnapshotTree::add_node(SavedEntry entry, uint64_t parent) {
  struct stat& status = entry.status;
  status.st_ino = kTop + nodes_.size();
  status.st_nlink = S_ISDIR(status.st_mode) ? 2 : 0;
  status.st_ctim = status.st_mtim;
  uint64_t stored = 0;
  for (const Extent& extent : entry.extents) stored += extent.length;
  status.st_blocks = static_cast<blkcnt_t>(divide_rounding_up(stored, S_BLKSIZE));
  return nodes_.emplace_back(Node{std::move(entry), parent}).entry.status.st_ino;
}

const SnapshotTree::Node* SnapshotTree::find(const Node& directory, std::string_view name) const {
  const auto child = std::ranges::lower_bound(directory.children, name, std::less(), &Child::name);
  return child != directory.children.end() && child->name == name ? &node(child->number) : nullptr;
}

Bytes SnapshotTree::read(const Node& file, uint64_t offset, size_t length) {
  Bytes data;
  data.reserve(length);
  read_saved_range(
      file.entry, offset, length, [this](const Extent& extent) { return chunk_of(extent); },
      [&](ByteView piece) { data.insert(data.end(), piece.begin(), piece.end()); });
  return data;
}

SnapshotTree::SharedChunk SnapshotTree::chunk_of(const Extent& extent) {
  const auto is_wanted = [&](const auto& recent) { return recent.first == extent.id; };
  std::unique_lock lock(mutex_);
  if (const auto found = std::ranges::find_if(recent_, is_wanted); found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
  } else {
    // The first to ask for its result does the reading.
    const auto read = [this, extent] { return std::make_shared<const Bytes>(extents_.read(extent)); };
    recent_.emplace_front(extent.id, std::async(std::launch::deferred, read));
    if (recent_.size() > kRecentChunks) recent_.pop_back();
  }
  const std::shared_future<SharedChunk> chunk = recent_.front().second;
  lock.unlock();
  try {
    if (chunk.get()->size() != extent.length) throw malformed_backup();
    return chunk.get();
  } catch (...) {
    lock.lock();
    recent_.remove_if(is_wanted);  // The store may do better next time.
    throw;
  }
}

std::optional<uint64_t> next_data(const SavedEntry& file, uint64_t offset) {
  const auto extent = std::ranges::upper_bound(file.extents, offset, {}, &Extent::end);
  return extent == file.extents.end() ? std::nullopt : std::optional(std::max(offset, extent->offset));
}

std::optional<uint64_t> next_hole(const SavedEntry& file, uint64_t offset) {
  if (std::cmp_greater_equal(offset, file.status.st_size)) return std::nullopt;
  for (auto extent = std::ranges::upper_bound(file.extents, offset, {}, &Extent::end);
       extent != file.extents.end() && extent->offset <= offset; ++extent) {
    offset = extent->end();
  }
  return offset;
}

}  // namespace gpucryptfs
