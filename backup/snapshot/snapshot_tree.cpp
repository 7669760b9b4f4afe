#include "backup/snapshot/snapshot_tree.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include "backup/repository/paths.hpp"
#include "common/interruption.hpp"
#include "common/text.hpp"
#include "trees/tree_sink.hpp"

namespace gpucryptfs {

struct SnapshotTree::SavedNode : PlainNode {
  SavedNode(PlainNodePtr its_parent, const SavedEntry& its_entry)
      : PlainNode(its_entry.link_group), parent(std::move(its_parent)), entry(its_entry) {}

  const PlainNodePtr parent;  // It holds `entry`.
  const SavedEntry& entry;
  std::once_flag decoding;
  std::vector<SavedEntry> entries;  // A directory's, by name.
};

SnapshotTree::SnapshotTree(const Backups& backups, const SnapshotPlace& place, Packs packs, TreeReport* report)
    : store_(backups.open(place.key_id)), root_entry_{.link_group = kRootId}, link_counts_(kRootId + 1, 2) {
  WorkQueue opener(1, 0);
  if (packs == Packs::open_now) opener.post([this] { chunks_.extents(); });

  // The paths themselves would take memory by the square of the depth.
  const auto digest_of = [](std::string_view path) { return sha256({bytes_of(path)}); };
  std::unordered_map<Digest, uint64_t, DigestHash> directories{{digest_of(""), kRootId}};
  std::unordered_map<uint64_t, uint64_t> link_groups;
  std::string parent_path;  // That of the entry before.
  uint64_t parent = kRootId;
  const auto add = [&](SavedEntry entry) {
    const size_t name_start = entry.path.rfind('/') + 1;
    if (const std::string_view path(entry.path.data(), std::max<size_t>(name_start, 1) - 1); path != parent_path) {
      const auto found = directories.find(digest_of(path));
      if (found == directories.end()) {
        return report != nullptr ? report->add_error(malformed_backup(), entry.path, "") : throw malformed_backup();
      }
      parent_path = path;
      parent = found->second;
    }
    const bool is_directory = S_ISDIR(entry.status.st_mode);
    uint64_t unlinked = 0;
    uint64_t& id = is_directory            ? directories[digest_of(entry.path)]
                   : entry.link_group != 0 ? link_groups[entry.link_group]
                                           : unlinked;
    if (id == 0) {
      id = link_counts_.size();
      link_counts_.push_back(is_directory ? 2 : 0);
    }
    ++link_counts_[is_directory ? parent : id];
    entry.path.erase(0, name_start);
    entry.link_group = id;
    put_entry(listings_[parent], entry);
  };

  Attributes& top = root_entry_.status;
  top.st_mode = S_IFDIR | 0555;
  top.st_uid = geteuid();
  top.st_gid = getegid();
  root_ = std::make_shared<SavedNode>(nullptr, root_entry_);
  try {
    top.st_mtim = top.st_atim = read_snapshot(store_, place.name, add).time;
  } catch (const Error& error) {
    if (report == nullptr) {
      throw error.reworded("cannot read the snapshot " + place.name + ": " + error.what() +
                           "; 'gpucryptfs restore' may bring back a part");
    }
    report->add_error(error, "", store_.stored_path(BackupFolder::snapshots, place.name));
  }
  opener.finish();
}

const SavedEntry& SnapshotTree::entry_of(const PlainNodePtr& node) { return static_cast<SavedNode&>(*node).entry; }

const std::vector<SavedEntry>& SnapshotTree::entries_in(const PlainNodePtr& directory) {
  auto& node = static_cast<SavedNode&>(*directory);
  std::call_once(node.decoding, [&] {
    const auto listing = listings_.find(node.id);
    if (listing == listings_.end()) return;
    for (FieldReader fields(ByteView(listing->second)); !fields.at_end();) node.entries.push_back(read_entry(fields));
    std::ranges::sort(node.entries, {}, [](const SavedEntry& entry) { return std::tie(entry.path, entry.link_group); });
  });
  return node.entries;
}

std::optional<PlainEntry> SnapshotTree::lookup(const PlainNodePtr& directory, std::string_view name) {
  PlainNodePtr node = directory;
  if (name == "..") {
    if (directory != root_) node = static_cast<SavedNode&>(*directory).parent;
  } else if (name != ".") {
    const std::vector<SavedEntry>& entries = entries_in(directory);
    const auto found = std::ranges::lower_bound(entries, name, std::less(), &SavedEntry::path);
    if (found == entries.end() || found->path != name) return std::nullopt;
    node = std::make_shared<SavedNode>(directory, *found);
  }
  return PlainEntry{node, attributes(node)};
}

std::vector<ListedName> SnapshotTree::list(const PlainNodePtr& directory) {
  std::vector<ListedName> names;
  for (const SavedEntry& entry : entries_in(directory)) {
    names.push_back({entry.path, entry.link_group, entry.status.st_mode & S_IFMT});
  }
  return names;
}

std::vector<ListedName> SnapshotTree::list_for_walk(const WalkedEntry& directory, TreeReport& report) {
  std::vector<ListedName> names = list(directory.entry.node);
  for (size_t i = 1; i < names.size(); ++i) {
    if (names[i].name != names[i - 1].name) continue;
    report.add({.kind = Finding::Kind::failed,
                .path = (directory.path / names[i].name).text(),
                .message = "the snapshot has a second entry of this name, which is left out"});
  }
  return names;
}

Attributes SnapshotTree::attributes(const PlainNodePtr& node) {
  Attributes status = entry_of(node).status;
  status.st_ino = node->id;
  status.st_nlink = link_counts_[node->id];
  status.st_ctim = status.st_mtim;
  uint64_t stored = 0;
  for (const Extent& extent : entry_of(node).extents) stored += extent.length;
  status.st_blocks = static_cast<blkcnt_t>(divide_rounding_up(stored, S_BLKSIZE));
  return status;
}

std::vector<std::string> SnapshotTree::list_xattrs(const PlainNodePtr& node) {
  std::vector<std::string> names;
  for (const PlainXattr& xattr : entry_of(node).xattrs) names.push_back(xattr.name);
  return names;
}

std::optional<Bytes> SnapshotTree::get_xattr(const PlainNodePtr& node, std::string_view name) {
  const std::vector<PlainXattr>& xattrs = entry_of(node).xattrs;
  const auto found = std::ranges::find(xattrs, name, &PlainXattr::name);
  return found == xattrs.end() ? std::nullopt : std::optional(found->value);
}

std::shared_ptr<PlainFile> SnapshotTree::open(const PlainNodePtr& file) {
  if (!S_ISREG(entry_of(file).status.st_mode)) {
    throw Error(quote(path_of(file)) + " is not a regular file; see 'gpucryptfs ls -l --snapshot'", Failure::failed,
                EINVAL);
  }
  const std::shared_ptr<const SavedEntry> entry(file, &entry_of(file));
  return std::make_shared<SavedFile>(chunks_, entry, [this, file] { return path_of(file); });
}

std::string SnapshotTree::path_of(const PlainNodePtr& node) {
  std::vector<std::string_view> names;
  for (PlainNodePtr each = node; each != root_; each = static_cast<SavedNode&>(*each).parent) {
    names.emplace_back(entry_of(each).path);
  }
  return fmt::to_string(fmt::join(names.rbegin(), names.rend(), "/"));
}

Error SnapshotTree::missing_path_error(std::string_view path) {
  constexpr size_t kMostNames = 10;
  std::vector<std::string> names;
  for (const SavedEntry& entry : entries_in(root_)) names.push_back(quote(entry.path));
  if (names.size() > kMostNames) {
    names.resize(kMostNames);
    names.emplace_back("and more");
  }
  return Error(fmt::format("the snapshot has no {}; paths start at its top, which holds {}",
                           quote(path_in_snapshot(path)), fmt::join(names, ", ")),
               Failure::failed, ENOENT);
}

PlainEntry SnapshotTree::resolve(std::string_view path, LastLink last_link) {
  const std::vector<std::string> names = names_in_path(path);
  if (!names.empty() && !lookup(root_, names.front())) throw missing_path_error(path);
  return PlainTree::resolve(path, last_link);
}

// Threads share a large file.
bool SnapshotTree::copy_contents(WalkedEntry& file, FileSink& copy, TreeReport& report) {
  constexpr size_t kExtentsInJob = 8;
  const std::span<const Extent> extents = entry_of(file.entry.node).extents;
  const auto copy_part = [&](size_t first) {
    for (const Extent& extent : extents.subspan(first, std::min(kExtentsInJob, extents.size() - first))) {
      throw_if_interrupted();
      copy.write(extent.offset, chunks_.extents().read(extent));
      report.advance(extent.length);
    }
  };
  if (extents.size() <= kExtentsInJob) {
    copy_part(0);
  } else {
    std::vector<std::future<void>> parts;  // They keep one file's errors out of the queue, which all files share.
    for (size_t first = 0; first < extents.size(); first += kExtentsInJob) {
      const auto part = std::make_shared<std::packaged_task<void()>>([&, first] { copy_part(first); });
      parts.push_back(part->get_future());
      parts_of_files_.post([part] { (*part)(); });
    }
    for (const std::future<void>& part : parts) part.wait();
    for (std::future<void>& part : parts) part.get();
  }
  const uint64_t size = file.entry.attributes.st_size;
  if (size != (extents.empty() ? 0 : extents.back().end())) copy.resize(size);
  return true;
}

}  // namespace gpucryptfs
