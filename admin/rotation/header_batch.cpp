#include "admin/rotation/header_batch.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "storage/store_kind.hpp"
#include "storage/stored_file.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kCannotOpen = "cannot open the stored file";
// A journal holds whole paths, so in a deep tree a batch needs several.
constexpr size_t kPathBytesInJournal = kMiB;

Error changed_meanwhile() { return Error("another program changed it during the rotation"); }

// A file that is held by an O_PATH descriptor, and locked against its other names.
class HeldFile {
 public:
  HeldFile(RewrapContext& context, const FilePlace& place)
      : inode_(open_path_at(place.directory->descriptor()->get(), place.name)) {
    check_os(inode_.get(), kCannotOpen);
    lock_ = std::unique_lock(context.inode_locks[status_of(inode_.get()).st_ino % context.inode_locks.size()]);
    status_ = status_of(inode_.get());
  }

  // As it was when the lock was taken.
  [[nodiscard]] const struct stat& status() const { return status_; }
  [[nodiscard]] bool may_have_header() const {
    return S_ISREG(status_.st_mode) && static_cast<uint64_t>(status_.st_size) >= kPageSize;
  }

  // `before_permitting` runs before the mode is changed for a moment.
  [[nodiscard]] Descriptor open(int access, const std::function<void()>& before_permitting) const {
    Descriptor file = reopen(inode_.get(), access | O_NOATIME);
    if (!file && errno == EACCES) {
      before_permitting();
      const TemporaryPermission permission(inode_.get(), access == O_RDWR ? S_IRUSR | S_IWUSR : S_IRUSR);
      file = reopen(inode_.get(), access | O_NOATIME);
    }
    check_os(file.get(), kCannotOpen);
    return file;
  }

 private:
  Descriptor inode_;
  std::unique_lock<std::mutex> lock_;
  struct stat status_{};
};

// A file under an older generation.
struct OldFile {
  const FilePlace* place = nullptr;
  RewrappingKeySet* keys = nullptr;
  Header header;
  Bytes stored_header;
  JournalEntry attributes;  // With no path.
  std::optional<WrappedSecret> rewrapped;
};

class HeaderBatch {
 public:
  HeaderBatch(RewrapContext& context, const RewrapScope& scope) : context_(context), scope_(scope) {}

  void run(std::span<const FilePlace> files) {
    for (const FilePlace& place : files) reporting(place, [&] { read(place); });
    if (old_.empty()) return;
    for (RewrappingKeySet* keys : scope_.key_sets) rewrap_under(*keys);
    for (std::span<const OldFile> rest = old_; !rest.empty();) rest = rest.subspan(write_first_of(rest));
  }

 private:
  // Rewrites as many of the files as one journal holds, and returns how many.
  size_t write_first_of(std::span<const OldFile> files) {
    std::vector<JournalEntry> entries;
    for (size_t bytes = 0; entries.size() < files.size() && bytes < kPathBytesInJournal;) {
      const OldFile& file = files[entries.size()];
      entries.push_back(file.attributes);
      entries.back().stored_path = file.place->directory->path_of(file.place->name);
      bytes += entries.back().stored_path.size();
    }
    const RotationJournal journal(context_.vault_directory, context_.tree_keys, entries);
    for (const OldFile& file : files.first(entries.size())) reporting(*file.place, [&] { write(file); });
    return entries.size();
  }

  void reporting(const FilePlace& place, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.error_number() != ENOENT) context_.report.add_error(error, "", place.directory->path_of(place.name));
    }
  }

  void read(const FilePlace& place) {
    const HeldFile held(context_, place);
    if (!held.may_have_header()) return;
    std::optional<RotationJournal> journal;
    const Descriptor file = held.open(O_RDONLY, [&] {
      const std::array entries{journal_entry(place.directory->path_of(place.name), held.status())};
      journal.emplace(context_.vault_directory, context_.tree_keys, entries);
    });
    // A run that was killed may have rewritten the header and not synced it.
    if (!syncfs_reaches_disk(file.get())) check_os(fsync(file.get()), "cannot write the stored file to the disk");
    std::array<uint8_t, kPageSize> page{};
    read_fully_at(file.get(), 0, page, "the stored file");

    for (RewrappingKeySet* keys : scope_.key_sets) {
      const ByteView stored = ByteView(page).first(header_size(*keys));
      if (is_all_zero(stored)) return;  // It has no key. Whether a marker explains that is for fsck to say.
      std::optional<Header> header = unless_damaged([&] { return decode_header(stored, *keys, place.name); });
      if (!header) continue;
      if (header->secret.generation == keys->newest_generation()) return;
      old_.push_back(
          {&place, keys, std::move(*header), Bytes(stored.begin(), stored.end()), journal_entry("", held.status())});
      return;
    }
    if (scope_.is_ours(place.name))
      throw damage_error("its header is damaged or was written with retired keys, so the rotation left it unchanged");
  }

  void rewrap_under(RewrappingKeySet& keys) {
    std::vector<WrappedSecret> wrapped;
    for (const OldFile& file : old_) {
      if (file.keys == &keys) wrapped.push_back(file.header.secret);
    }
    std::vector<std::optional<WrappedSecret>> rewrapped = keys.rewrap(wrapped);
    for (size_t next = 0; OldFile & file : old_) {
      if (file.keys == &keys) file.rewrapped = std::move(rewrapped[next++]);
    }
  }

  void write(const OldFile& old) {
    // This counts as damage. If it were a failure, anyone with an old key could keep the rotation from finishing.
    if (!old.rewrapped) throw damage_error("its key cannot be unwrapped");
    const HeldFile held(context_, *old.place);
    if (!held.may_have_header()) throw changed_meanwhile();
    const auto file = std::make_shared<const Descriptor>(held.open(O_RDWR, [] {}));
    const std::unique_ptr<StoredFile> store = stored_file_on_disk(file);

    Bytes stored(old.stored_header.size());
    store->read(StoredOffset(0), stored);
    if (stored != old.stored_header) {
      const auto present = unless_damaged([&] { return decode_header(stored, *old.keys, old.place->name); });
      if (present && present->secret.generation == old.rewrapped->generation) return;  // Through another of its names.
      throw changed_meanwhile();
    }

    encode_header({old.header.file_id, *old.rewrapped, old.header.record}, *old.keys, stored);
    change_keeping_attributes(*store, *file, held.status(), [&] { overwrite(*store, StoredOffset(0), stored); });
    context_.report.count(S_IFREG);
  }

  RewrapContext& context_;
  const RewrapScope& scope_;
  std::vector<OldFile> old_;
};

}  // namespace

SearchedDirectory::SearchedDirectory(const RewrapContext& context, std::shared_ptr<const SearchedDirectory> parent,
                                     Descriptor inode, const std::string& name)
    : parent_(std::move(parent)),
      place_(parent_ ? std::make_shared<HostDirectory>(parent_->place_, name, std::move(inode))
                     : std::make_shared<HostDirectory>(std::move(inode))),
      stored_path_(parent_ ? parent_->stored_path_ / name : WalkPath(name)) {
  DescriptorPtr directory = descriptor();
  if (faccessat(AT_FDCWD, path_through(directory->get()).c_str(), R_OK | X_OK, AT_EACCESS) == 0) return;
  const std::array entries{journal_entry(stored_path_.text(), status_of(directory->get()))};
  journal_.emplace(context.vault_directory, context.tree_keys, entries);
  permitted_through_ = std::move(directory);
  permission_.emplace(permitted_through_->get(), S_IRUSR | S_IXUSR);
}

DescriptorPtr SearchedDirectory::descriptor() const {
  try {
    return place_->hold_open();
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
    throw changed_meanwhile();  // It may have been moved, with files that still need the old keys.
  }
}

void rewrap_headers(RewrapContext& context, const RewrapScope& scope, std::span<const FilePlace> files) {
  HeaderBatch(context, scope).run(files);
}

}  // namespace gpucryptfs
