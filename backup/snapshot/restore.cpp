// Restoring. No path is followed through a symlink and nothing is replaced, so a snapshot cannot reach outside its
// destination.
#include <fcntl.h>

#include <atomic>

#include "backup/repository/extent_reader.hpp"
#include "backup/repository/paths.hpp"
#include "backup/snapshot/restore.hpp"
#include "common/digest.hpp"
#include "common/interruption.hpp"
#include "common/work_queue.hpp"
#include "storage/store_kind.hpp"
#include "trees/depth_limit.hpp"
#include "vault/transfer/host_writer.hpp"

namespace gpucryptfs {
namespace {

// A large file is shared among the threads, and small ones go to a thread together.
constexpr size_t kExtentsInJob = 8;
constexpr size_t kFilesInJob = 32;
constexpr uint64_t kBytesInJob = kMiB;

struct RestoringFile {
  HostWriter::Item item;
  std::vector<Extent> extents;
  std::once_flag opening;
  std::shared_ptr<PartialFile> copy;
  std::atomic<size_t> jobs_left = 0;
  std::atomic<bool> has_failed = false;
};

class Restoring {
 public:
  Restoring(const BackupStore& store, Descriptor top, const std::filesystem::path& vault, TreeReport& report)
      : extents_(store), report_(report), writer_(std::move(top), vault, report) {
    directory_at("").copy = writer_.top();
  }

  void add(SavedEntry entry) {
    throw_if_interrupted();
    const bool is_directory = S_ISDIR(entry.status.st_mode);
    const size_t name_at = entry.path.rfind('/') + 1;
    // Only a directory that has been looked at is entered: another might be the vault itself, or a mount of it.
    KnownDirectory* const parent =
        find_directory(std::string_view(entry.path).substr(0, std::max<size_t>(name_at, 1) - 1));
    KnownDirectory* const known = is_directory ? &directory_at(entry.path) : nullptr;
    if (parent == nullptr) return report_.add_error(malformed_backup(), entry.path, "");
    if (!parent->copy) return;
    if (parent->path.depth() > kMaxWalkDepth) {
      parent->copy = nullptr;
      return report_.add_error(nested_too_deeply(), parent->path.text(), "");
    }

    const WalkPath path = parent->path / entry.path.substr(name_at);
    Item item{parent->copy, path.name(), path, entry.status, std::move(entry.xattrs), entry.link_group};
    if (is_directory) return reporting(path, [&] { *known = {writer_.make_directory(std::move(item)), path}; });
    if (leaves_out_as_partial(item.name, item.status, path, report_)) return;
    if (!S_ISREG(entry.status.st_mode)) {
      const auto make = [this, item, target = std::move(entry.target)] { writer_.make_special(item, target); };
      if (!writer_.links_later(item, make)) reporting(path, make);
      return;
    }
    const auto file = std::make_shared<RestoringFile>();
    file->item = std::move(item);
    file->extents = std::move(entry.extents);
    // Every name carries its own contents, so one that cannot be linked to an earlier one is still restored.
    const auto write_whole = [this, file] {
      file->jobs_left = 1;
      write_part(*file, file->extents);
    };
    if (!writer_.links_later(file->item, write_whole)) post_file(file);
  }

  // Also for a restore that was cut short, so that what is whole has its name.
  void finish_files() {
    run_each({[this] { post_parts(); }, [this] { workers_.finish(); }, [this] { writer_.publish_all(); }});
  }

  void finish() { writer_.finish(); }

 private:
  using Item = HostWriter::Item;

  struct KnownDirectory {
    HostWriter::DirectoryPtr copy;  // Null if its entries are left out.
    WalkPath path;
  };

  KnownDirectory& directory_at(std::string_view path) { return directories_[sha256({bytes_of(path)})]; }

  KnownDirectory* find_directory(std::string_view path) {
    if (last_found_ == nullptr || path != last_sought_) {
      const auto found = directories_.find(sha256({bytes_of(path)}));
      last_found_ = found == directories_.end() ? nullptr : &found->second;
      last_sought_ = path;
    }
    return last_found_;
  }

  void reporting(const WalkPath& path, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      report_.add_error(error, path.text(), "");
    }
  }

  void post_file(const std::shared_ptr<RestoringFile>& file) {
    const std::span<const Extent> extents = file->extents;
    const size_t jobs = file->jobs_left = std::max<size_t>(1, divide_rounding_up(extents.size(), kExtentsInJob));
    for (size_t job = 0; job < jobs; ++job) {
      const std::span<const Extent> rest = extents.subspan(job * kExtentsInJob);
      parts_.emplace_back(file, rest.first(std::min(rest.size(), kExtentsInJob)));
      for (const Extent& extent : parts_.back().second) bytes_in_parts_ += extent.length;
      if (parts_.size() == kFilesInJob || bytes_in_parts_ >= kBytesInJob) post_parts();
    }
  }

  void post_parts() {
    bytes_in_parts_ = 0;
    workers_.post([this, parts = std::exchange(parts_, {})]() mutable {
      // Each is let go at once, since it holds descriptors.
      for (auto& [file, extents] : parts) write_part(*std::exchange(file, nullptr), extents);
    });
  }

  // The job that ends last gives the file its name, unless any has failed.
  void write_part(RestoringFile& file, std::span<const Extent> extents) {
    const WalkPath path = file.item.path;
    const uint64_t size = file.item.status.st_size;
    const auto failing = [&](const auto& step) {
      try {
        if (!file.has_failed) step();
      } catch (const Error& error) {
        if (!file.has_failed.exchange(true)) report_.add_error(error, path.text(), "");
      }
    };
    std::call_once(file.opening, failing, [&] { file.copy = writer_.begin_file(file.item); });
    for (const Extent& extent : extents) {
      failing([&] {
        const Bytes data = extents_.read(extent);
        file.copy->write(extent.offset, data);
        report_.advance(data.size());
        // Otherwise the disk would idle until the sync.
        if (size >= kBytesInJob) {
          sync_file_range(file.copy->get(), static_cast<off_t>(extent.offset), extent.length, SYNC_FILE_RANGE_WRITE);
        }
      });
    }
    if (--file.jobs_left > 0) return;
    std::shared_ptr<PartialFile> copy = std::move(file.copy);
    failing([&] {
      if (size != (file.extents.empty() ? 0 : file.extents.back().end())) copy->resize(size);
      writer_.end_file(std::move(file.item), std::move(copy));
    });
  }

  ExtentReader extents_;
  TreeReport& report_;
  HostWriter writer_;
  std::map<Digest, KnownDirectory> directories_;  // By the hash of the path, since a deep tree's paths are long.
  std::string last_sought_;
  KnownDirectory* last_found_ = nullptr;
  std::vector<std::pair<std::shared_ptr<RestoringFile>, std::span<const Extent>>> parts_;  // Of the next job.
  uint64_t bytes_in_parts_ = 0;
  WorkQueue workers_;  // Last, so that its threads end first.
};

// In the form that snapshots use. Throws unless the snapshot holds each.
std::vector<std::string> check_paths(const BackupStore& store, const std::string& snapshot,
                                     const std::vector<std::string>& given) {
  if (given.empty()) return {""};
  std::vector<std::string> paths(given.size());
  std::ranges::transform(given, paths.begin(), path_in_snapshot);
  std::vector<std::string> unseen = paths;
  read_snapshot(store, snapshot, [&](const SavedEntry& entry) {
    std::erase_if(unseen, [&](const std::string& path) { return is_at_or_below(entry.path, path); });
  });
  if (unseen.empty()) return paths;
  throw not_in_snapshot(unseen.front());
}

// Makes what is missing of it, and returns it pinned.
Descriptor reach_destination(const std::filesystem::path& destination, const std::filesystem::path& vault) {
  const std::string shown = quote(destination.native());
  std::error_code failure;
  const std::filesystem::path resolved =
      std::filesystem::absolute(std::filesystem::weakly_canonical(destination, failure), failure);
  std::filesystem::path existing = resolved;
  while (existing.has_relative_path() && !std::filesystem::exists(existing, failure)) existing = existing.parent_path();
  VaultDirectories(vault).check_outside(host_place_of(existing / "").directory.get(), shown);
  std::filesystem::create_directories(destination, failure);
  if (failure) throw os_error("cannot make the directory " + shown, failure.value());

  for (std::filesystem::path made = resolved; made != existing; made = made.parent_path()) {
    const Descriptor parent(open(made.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (parent && !syncfs_reaches_disk(parent.get())) sync_open_directory(parent.get());
  }
  return host_place_of(destination / "").directory;
}

}  // namespace

void restore_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::vector<std::string>& paths,
                      const std::filesystem::path& destination, TreeReport& report) {
  const BackupStore store = backups.open(snapshot.key_id);
  const std::vector<std::string> wanted = check_paths(store, snapshot.name, paths);
  const std::filesystem::path vault = std::filesystem::canonical(backups.vault());

  const DeferredSignals signals;
  Restoring restoring(store, reach_destination(destination, vault), vault, report);
  const auto read_entries = [&] {
    try {
      read_snapshot(store, snapshot.name, [&](SavedEntry entry) {
        const auto leads_to = [&](const std::string& path) {
          return is_at_or_below(entry.path, path) || is_at_or_below(path, entry.path);
        };
        if (std::ranges::any_of(wanted, leads_to)) restoring.add(std::move(entry));
      });
    } catch (const Error& error) {
      report.add_error(error, "", store.stored_path(BackupFolder::snapshots, snapshot.name));
    }
  };
  run_each({read_entries, [&] { restoring.finish_files(); }});
  restoring.finish();
}

}  // namespace gpucryptfs
