#include "admin/keys/stored_headers.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "common/text.hpp"
#include "storage/store_kind.hpp"
#include "vault/contents/file_record.hpp"
#include "vault/walk/entry_records.hpp"

namespace gpucryptfs {
namespace {

// A journal holds whole paths, so in a deep tree a batch needs several.
constexpr size_t kPathBytesInJournal = kMiB;

struct FoundHeader {
  const FileContext* context = nullptr;  // Null if the header is authentic under none.
  FileRecord record;
};

FoundHeader find_header(const HeaderScope& scope, StoredFile& store, std::string_view name) {
  for (const FileContext* context : scope.contexts) {
    if (auto record = unless_damaged([&] { return read_file_record(*context, store, name); }))
      return {context, std::move(*record)};
  }
  return {};
}

// A file under an older generation.
struct OldFile {
  const StoredEntry* entry = nullptr;
  const FileContext* context = nullptr;
  Header header;
  Bytes stored_header;
  JournalEntry attributes;  // With no path.
  std::optional<WrappedSecret> rewrapped{};
};

class HeaderBatch {
 public:
  HeaderBatch(WalkContext& walk, const HeaderScope& scope) : walk_(walk), scope_(scope) {}

  void run(std::span<const StoredEntry> files) {
    for (const StoredEntry& entry : files) reporting_errors(walk_, entry, [&] { read(entry); });
    if (old_.empty()) return;
    for (const FileContext* context : scope_.contexts) rewrap_under(*context);
    for (std::span<const OldFile> rest = old_; !rest.empty();) rest = rest.subspan(write_first_of(rest));
  }

 private:
  // Rewrites as many of the files as one journal holds, and returns how many.
  size_t write_first_of(std::span<const OldFile> files) {
    std::vector<JournalEntry> entries;
    for (size_t bytes = 0; entries.size() < files.size() && bytes < kPathBytesInJournal;) {
      const OldFile& file = files[entries.size()];
      entries.push_back(file.attributes);
      entries.back().stored_path = file.entry->path();
      bytes += entries.back().stored_path.size();
    }
    const RotationJournal journal(walk_.vault_directory, walk_.tree_keys, entries);
    for (const OldFile& file : files.first(entries.size())) reporting_errors(walk_, *file.entry, [&] { write(file); });
    return entries.size();
  }

  void read(const StoredEntry& entry) {
    HeldFile held(walk_, entry);
    if (!held.may_have_header()) return;
    const DescriptorPtr file = held.open(O_RDONLY);
    // A run that was killed may have rewritten the header and not synced it.
    if (!syncfs_reaches_disk(file->get())) check_os(fsync(file->get()), "cannot write the stored file to the disk");
    auto [context, record] = find_header(scope_, *stored_file_on_disk(file), entry.name);
    if (context == nullptr || record.fault == FileRecord::Fault::unlisted) {
      if (!scope_.is_ours(entry.name)) return;
      throw damage_error("its header is damaged or was written with retired keys, so the rotation left it unchanged");
    }
    Header& header = record.header;
    // One with no header has no key. Whether a crash explains that is for fsck to say.
    if (record.fault == FileRecord::Fault::missing_header ||
        header.secret.generation == context->keys.newest_generation())
      return;
    if (header.is_format_1 && record.log)
      header.state = {header.state.size, 0, name_of_frame(record.log->chain), record.counter};
    old_.push_back(
        {&entry, context, std::move(header), std::move(record.stored_header), journal_entry("", held.status())});
  }

  void rewrap_under(const FileContext& context) {
    std::vector<WrappedSecret> wrapped;
    for (const OldFile& file : old_) {
      if (file.context == &context) wrapped.push_back(file.header.secret);
    }
    std::vector<std::optional<WrappedSecret>> rewrapped = context.keys.rewrap(wrapped);
    for (size_t next = 0; OldFile & file : old_) {
      if (file.context == &context) file.rewrapped = std::move(rewrapped[next++]);
    }
  }

  void write(const OldFile& old) {
    // This counts as damage. If it were a failure, anyone with an old key could keep the rotation from finishing.
    if (!old.rewrapped) throw damage_error("its key cannot be unwrapped");
    HeldFile held(walk_, *old.entry);
    if (!held.may_have_header()) throw changed_meanwhile();
    held.rely_on_other_journal();
    const DescriptorPtr file = held.open(O_RDWR);
    const std::unique_ptr<StoredFile> store = stored_file_on_disk(file);
    const KeySet& keys = old.context->keys;
    Bytes stored(old.stored_header.size());
    store->read(StoredOffset(0), stored);
    if (stored != old.stored_header) {
      const auto present = unless_damaged([&] { return decode_header(stored, keys, old.entry->name); });
      if (present && present->secret.generation == old.rewrapped->generation) return;  // Through another of its names.
      throw changed_meanwhile();
    }
    Header header = old.header;
    header.secret = *old.rewrapped;
    encode_header(header, keys, stored);
    store->keeping_attributes([&] { overwrite(*store, StoredOffset(0), stored); }, {});
    if (!syncfs_reaches_disk(file->get())) store->sync();
    walk_.report.count(S_IFREG);
  }

  WalkContext& walk_;
  const HeaderScope& scope_;
  std::vector<OldFile> old_;
};

}  // namespace

HeaderScope scope_of_backups(const BackupStore& store) {
  const auto is_backup_file_name = [](std::string_view name) { return name.size() == 32 && from_hex(name); };
  return {"backups/" + backup_key_name(store.key().id), store.contexts(), is_backup_file_name, "leases"};
}

std::vector<ListRecord> list_headers(StoredWalk& walk, const HeaderScope& scope, const HeaderChoice& choice) {
  const auto record_for = [&](const StoredEntry& entry) -> std::optional<ListRecord> {
    HeldFile held(walk.context(), entry);
    if (!held.may_have_header()) return std::nullopt;
    const std::unique_ptr<StoredFile> store = stored_file_on_disk(held.open(O_RDONLY));
    const auto [context, record] = find_header(scope, *store, entry.name);
    const Header& header = record.header;
    if (context == nullptr || record.fault == FileRecord::Fault::missing_header ||
        header.secret.generation >= choice.below_generation) {
      return std::nullopt;
    }
    if (record.fault == FileRecord::Fault::unlisted) {
      if (!header.is_format_1 || !choice.adopted.contains(header.secret.generation)) return std::nullopt;
      return context->keys.trusts_format_1() ? std::nullopt
                                             : std::optional(record_for_old_header(*context, *store, record));
    }
    if (header.is_format_1 && record.log)
      return record_for_header(*context->lists, record.stored_header, name_of_frame(record.log->chain));
    return record_for_header(*context->lists, record.stored_header);
  };
  Mutex mutex;  // Guards the records.
  std::vector<ListRecord> records;
  const auto take_batch = [&](std::span<const StoredEntry> files) {
    for (const StoredEntry& entry : files) {
      reporting_errors(walk.context(), entry, [&] {
        const std::optional<ListRecord> record = record_for(entry);
        const Lock lock(mutex);
        if (record) records.push_back(*record);
      });
    }
  };
  walk.walk(scope.stored_path, {.take_batch = take_batch, .skipped = scope.skipped});
  return records;
}

void list_backups(const std::filesystem::path& vault, const BackupStore& store) {
  const Descriptor directory = open_vault_directory(vault);
  const HeaderScope scope = scope_of_backups(store);
  TreeReport report;
  StoredWalk walk(directory.get(), scope.contexts.front()->keys, report);
  std::vector<ListRecord> records = list_headers(walk, scope);
  if (const std::vector<Finding> findings = report.findings(); !findings.empty()) {
    throw Error(fmt::format("no key was changed, since {} could not be read: {}", quote(findings[0].stored_path),
                            findings[0].message));
  }
  store.key().lists->add(std::move(records));
}

void rewrap_headers(StoredWalk& walk, const HeaderScope& scope) {
  // Under a revoked key, a new header would need a list too.
  if (const KeySet& keys = scope.contexts.front()->keys; keys.is_retired(keys.newest_generation())) return;
  const Engine& engine = scope.contexts.front()->engine;
  walk.walk(scope.stored_path,
            {.take_batch = [&](std::span<const StoredEntry> files) { HeaderBatch(walk.context(), scope).run(files); },
             .batch_size = placement::kFilesInRotationBatch.on(engine.side_for_large_work()),
             .skipped = scope.skipped});
}

}  // namespace gpucryptfs
