// Making a snapshot. One thread walks the directories, and writes down in order what other threads have read.
#include <fcntl.h>
#include <unistd.h>

#include <deque>
#include <future>

#include "backup/repository/labels.hpp"
#include "backup/repository/paths.hpp"
#include "backup/save/producer.hpp"
#include "backup/save/save.hpp"
#include "backup/save/source_reader.hpp"
#include "storage/store_calls.hpp"
#include "trees/depth_limit.hpp"

namespace gpucryptfs {
namespace {

// One thread reads a batch, so it holds many small files or one large one.
constexpr size_t kEntriesInBatch = 32;
constexpr uint64_t kBytesInBatch = kMiB;
// Bounds the memory while a large file holds up the entries behind it.
constexpr size_t kMostOpenBatches = 2048;

using Batch = std::vector<SourceEntry>;

struct BatchedName {
  std::string name;
  bool is_followed = false;
};

DescriptorPtr duplicate(int descriptor) {
  return std::make_shared<const Descriptor>(check_os(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "cannot read it"));
}

struct OpenBatch {
  Batch entries;
  std::future<void> done;  // Once its last ticket is gone.
};

// Each path once, in their order.
std::vector<std::string> spelled_sources(const BackupRequest& request) {
  std::vector<std::string> paths;
  std::unordered_set<std::string> seen;
  for (const std::string& source : request.sources) {
    if (source.empty()) throw usage_error("a SOURCE is empty; give a path");
    if (const std::string path = spelled_path(source); seen.insert(path).second) paths.push_back(path);
  }
  if (request.stdin_name) paths.push_back(std::string(kStdinSource) + *request.stdin_name);
  return paths;
}

Bytes cache_subject(const std::vector<std::string>& sources) {
  Bytes subject;
  for (const std::string& source : sources) put_text(subject, source);
  return subject;
}

// Another kind of entry would need other work than the walk has chosen for it.
void take_status(int pinned, SourceEntry& entry) {
  const bool was_directory = S_ISDIR(entry.saved.status.st_mode);
  entry.saved.status = status_of(pinned);
  if (S_ISDIR(entry.saved.status.st_mode) != was_directory) throw Error("it was replaced while it was read");
}

// The same for the names of one file. A number can pass to another inode while the backup runs, so the time counts too.
// Where a filesystem may give two files one number, so do the contents.
Digest identity_of(const SourceEntry& entry) {
  const struct stat& status = entry.saved.status;
  Bytes facts;
  for (const uint64_t fact : {status.st_dev, status.st_ino, status.st_rdev}) put_number(facts, fact);
  for (const int64_t fact : {status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec})
    put_number<uint64_t>(facts, fact);
  if (entry.may_share_its_number) put_extents(facts, entry.saved.extents);
  return sha256({facts, bytes_of(entry.saved.target)});
}

class Saving {
 public:
  Saving(const BackupStore& store, const std::filesystem::path& vault, const BackupRequest& request, TreeReport& report)
      : store_(store),
        request_(request),
        report_(report),
        head_{.name = new_backup_file_name(),
              .time = request.time,
              .host = request.host,
              .tags = request.tags,
              .sources = spelled_sources(request)},
        excludes_(request.excludes, head_.sources),
        cache_(request.cache_directory, store.key(), cache_subject(head_.sources)),
        chunks_(store, request.dry_run),
        reader_(store.chunker(), chunks_, cache_, report) {
    check_os(stat(vault.c_str(), &vault_status_), "cannot examine the vault");
    for (std::string& name : top_names(head_.sources)) {
      sources_.push_back({head_.sources[sources_.size()], std::move(name)});
    }
  }

  BackupSummary run() {
    try {
      for (BackupSource& source : sources_) {
        source.path.starts_with(kStdinSource) ? save_input(source) : save_source(source);
      }
      workers_.finish();
      reader_.finish();
      write_down_batches(0);
    } catch (const StoreFailure& failure) {
      std::rethrow_exception(failure.cause);
    }
    judge_sources();
    if (!request_.dry_run) publish();
    return {request_.dry_run ? "" : head_.name, reader_.unchanged_files(), reader_.bytes_read(), chunks_.bytes_added()};
  }

 private:
  void judge_sources() {
    std::vector<Finding> failures = report_.findings();
    std::erase_if(failures, [](const Finding& finding) { return finding.kind == Finding::Kind::note; });
    head_.is_partial = !failures.empty();
    bool has_emptied_source = false;
    for (const BackupSource& source : sources_) {
      if (!source.is_read || source.has_data || request_.allows_empty) continue;
      const auto is_in_source = [&](const Finding& failure) { return is_at_or_below(failure.path, source.path); };
      if (!store_.has_had_data(head_.host, source.path) || std::ranges::any_of(failures, is_in_source)) continue;
      head_.is_partial = has_emptied_source = true;
      report_.add(
          {.kind = Finding::Kind::failed,
           .path = source.path,
           .message = "it has turned empty, as when a disk is not mounted; if that is right, give --allow-empty"});
    }
    // A snapshot of empty mount points would only hide the last good one from `latest`.
    if (std::ranges::none_of(sources_, has_emptied_source ? &BackupSource::has_data : &BackupSource::is_read)) {
      throw Error("no snapshot was made, since nothing could be saved; check the sources");
    }
  }

  void publish() {
    chunks_.finish();
    for (const BackupSource& source : sources_) {
      if (source.has_data || (source.is_read && request_.allows_empty)) {
        store_.set_has_had_data(head_.host, source.path, source.has_data);
      }
    }
    head_.files = report_.counts().files;
    head_.bytes = report_.counts().bytes;
    snapshot_.publish(store_, head_);
    cache_.save();
  }

  void reporting(const SourceEntry& entry, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      report_.add({.kind = Finding::Kind::failed, .path = entry.host_path(), .message = error.what()});
    }
  }

  void save_source(BackupSource& source) {
    walked_ = {.source = &source, .saved{.path = source.name}};
    reporting(walked_, [&] {
      excludes_.start_at(source.path);
      if (std::error_code ignored;
          excludes_.match([&] { return std::filesystem::is_directory(source.path, ignored); })) {
        return report_.add({.path = source.path, .message = "left out, since a pattern excludes it"});
      }
      HostSource tree(source.path, request_.symlinks, "save", "to save what it gives, pass it to --stdin");
      if (S_ISDIR(tree.top().status.st_mode)) {
        save_directory(tree, duplicate(tree.pinned()), tree.top());
        tree.judge_symlinks(source.path, report_);
      } else {
        add_to_batch(duplicate(tree.pinned()), "", tree.top());
      }
    });
    post_filling();
  }

  // A stream cannot be read again, so a failure leaves no snapshot that would pass for a whole one.
  void save_input(BackupSource& source) {
    SourceEntry entry{.source = &source, .saved{.path = source.name}};
    struct stat& status = entry.saved.status;
    status.st_mode = S_IFREG | S_IRUSR | S_IWUSR;
    status.st_uid = geteuid();
    status.st_gid = getegid();
    status.st_atim = status.st_mtim = request_.time;
    const Ticket ticket = open_batch({entry});
    SourceEntry& input = open_.back().entries.front();
    std::optional<Producer> producer;
    if (!request_.stdin_command.empty()) producer.emplace(request_.stdin_command);
    reader_.read_stream(producer ? producer->output() : STDIN_FILENO, input, ticket, request_.check_input);
    if (producer) producer->finish();
    if (input.saved.status.st_size > 0 || request_.allows_empty) return;
    throw Error(
        "no snapshot was made, since the input is empty, as when the program that writes it fails; if that is "
        "right, give --allow-empty");
  }

  void save_directory(HostSource& tree, const DescriptorPtr& pinned, const HostSource::Found& found) {
    if (found.status.st_dev == vault_status_.st_dev && found.status.st_ino == vault_status_.st_ino) {
      return report_.add({.path = walked_.host_path(), .message = "left out, since it is the vault itself"});
    }
    {
      SourceEntry entry = walked_;
      entry.saved.status = found.status;
      take_status(pinned->get(), entry);
      reader_.read(pinned->get(), entry, {});
      open_batch({std::move(entry)});
    }
    const std::vector<std::string> children = list_found(pinned->get()).value_or(std::vector<std::string>());
    if (found.depth == kMaxWalkDepth && !children.empty()) throw nested_too_deeply();
    std::string& path = walked_.saved.path;
    for (const size_t length = path.size(); const std::string& child : children) {
      path.append("/").append(child);
      reporting(walked_, [&] { save_child(tree, pinned, found, child); });
      path.resize(length);
    }
    post_filling();
  }

  void save_child(HostSource& tree, const DescriptorPtr& directory, const HostSource::Found& parent,
                  const std::string& name) {
    const auto is_directory = [&] {
      struct stat status{};
      const int flags = AT_NO_AUTOMOUNT | (request_.symlinks == SymlinkRule::follow ? 0 : AT_SYMLINK_NOFOLLOW);
      // One that cannot be examined is most likely a dead mount.
      return fstatat(directory->get(), name.c_str(), &status, flags) < 0 || S_ISDIR(status.st_mode);
    };
    excludes_.go_to(parent.depth + 1, name);
    if (excludes_.match(is_directory)) return;
    const auto found = tree.look(directory->get(), parent, name, [this] { return walked_.host_path(); }, report_);
    if (!found) return;
    if (!S_ISDIR(found->status.st_mode)) return add_to_batch(directory, name, *found);
    post_filling();
    Descriptor pinned = pin_found(directory->get(), name, found->is_followed);
    if (!pinned) return note_vanished(walked_.host_path(), report_);
    save_directory(tree, std::make_shared<const Descriptor>(std::move(pinned)), *found);
  }

  // With an empty name, `directory` is the file itself.
  void add_to_batch(const DescriptorPtr& directory, const std::string& name, const HostSource::Found& found) {
    filling_.directory = directory;
    filling_.names.push_back({name, found.is_followed});
    filling_.entries.push_back(walked_);
    filling_.bytes += found.status.st_size;
    if (filling_.names.size() == kEntriesInBatch || filling_.bytes >= kBytesInBatch) post_filling();
  }

  void read_from_batch(int directory, const BatchedName& batched, SourceEntry& entry, const Ticket& ticket) {
    Descriptor child;
    if (!batched.name.empty()) {
      child = pin_found(directory, batched.name, batched.is_followed);
      if (!child) return note_vanished(entry.host_path(), report_);
    }
    const int pinned = child ? child.get() : directory;
    take_status(pinned, entry);
    reader_.read(pinned, entry, ticket);
  }

  void post_filling() {
    if (filling_.names.empty()) return;
    Filling full = std::exchange(filling_, {});
    const Ticket ticket = open_batch(std::move(full.entries));
    as_store_step([&] {
      workers_.post([this, ticket, &entries = open_.back().entries, directory = std::move(full.directory),
                     names = std::move(full.names)] {
        for (size_t i = 0; i < names.size(); ++i) {
          reporting(entries[i], [&] { read_from_batch(directory->get(), names[i], entries[i], ticket); });
        }
      });
    });
  }

  Ticket open_batch(Batch entries) {
    as_store_step([this] { write_down_batches(kMostOpenBatches); });
    const auto ticket = std::make_shared<std::promise<void>>();
    open_.push_back({std::move(entries), ticket->get_future()});
    return ticket;
  }

  // A batch is done after a failure of the vault too, but then no snapshot is published.
  void write_down_batches(size_t most_left) {
    for (; !open_.empty(); open_.pop_front()) {
      const std::future<void>& done = open_.front().done;
      if (open_.size() <= most_left && done.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
      done.wait();
      for (SourceEntry& entry : open_.front().entries) write_down(entry);
    }
  }

  void write_down(SourceEntry& entry) {
    SavedEntry& saved = entry.saved;
    if (!entry.is_read) return;
    const struct stat& status = saved.status;
    entry.source->is_read = true;
    entry.source->has_data |= holds_data(saved);
    saved.extents.assign(entry.extents.begin(), entry.extents.end());
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1) {
      saved.link_group = link_groups_.try_emplace(identity_of(entry), link_groups_.size() + 1).first->second;
    }
    snapshot_.add(saved);
    if (entry.stamp) cache_.add(*entry.stamp, saved.extents);
    report_.count(status.st_mode, S_ISREG(status.st_mode) ? status.st_size : 0);
  }

  // The next batch. All of it is in one directory.
  struct Filling {
    DescriptorPtr directory;
    std::vector<BatchedName> names;
    Batch entries;
    uint64_t bytes = 0;
  };

  const BackupStore& store_;
  const BackupRequest& request_;
  TreeReport& report_;
  SnapshotHead head_;
  Excludes excludes_;
  FileCache cache_;
  ChunkSink chunks_;
  SnapshotWriter snapshot_;
  struct stat vault_status_{};
  std::vector<BackupSource> sources_;
  SourceEntry walked_;  // Where the walk is. Only its source and path are set.
  std::map<Digest, uint64_t> link_groups_;
  Filling filling_;
  std::deque<OpenBatch> open_;
  // Last, so that their threads end first.
  SourceReader reader_;
  WorkQueue workers_;
};

}  // namespace

BackupSummary save_backup(Engine& engine, const std::filesystem::path& vault, BackupKey key,
                          const BackupRequest& request, TreeReport& report) {
  const BackupStore store(engine, vault, std::move(key),
                          request.dry_run ? std::nullopt : std::optional(LeasePurpose::backup));
  return Saving(store, vault, request, report).run();
}

}  // namespace gpucryptfs
