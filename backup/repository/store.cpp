#include "backup/repository/store.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <charconv>

#include "common/random.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/rotation.hpp"
#include "storage/store_calls.hpp"
#include "trees/report.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {
namespace {

constexpr std::array kShelfNames{"packs", "index", "snapshots"};
constexpr const char* kDoomedFolder = "doomed";
constexpr const char* kSourcesFolder = "sources";
constexpr size_t kNameBytes = 16;
constexpr size_t kSmallestPadding = 4 * kKiB;

Descriptor open_below(const Descriptor& parent, const std::string& name, IfMissing if_missing) {
  return parent ? open_subdirectory(parent.get(), name, if_missing) : Descriptor();
}

Descriptor open_backups(const std::filesystem::path& vault, IfMissing if_missing) {
  return open_below(open_vault_directory(vault), "backups", if_missing);
}

Descriptor open_key_directory(const std::filesystem::path& vault, uint32_t id, IfMissing if_missing) {
  return open_below(open_backups(vault, if_missing), backup_key_name(id), if_missing);
}

std::string doom_mark(const std::string& name, time_t deadline) { return name + '-' + std::to_string(deadline); }

std::vector<std::string> list_hex_names(int directory, size_t bytes) {
  if (directory < 0) return {};
  std::vector<std::string> names = list_directory(directory, "the vault's backups");
  std::erase_if(names, [&](const std::string& name) {
    return name.size() != 2 * bytes || name.find_first_not_of("0123456789abcdef") != std::string::npos;
  });
  std::ranges::sort(names);
  return names;
}

// Padmé, from Nikitin et al., "Reducing Metadata Leakage from Encrypted Files and Communication with PURBs".
uint64_t padded_size(uint64_t size) {
  const unsigned exponent = std::bit_width(size | 1U) - 1;
  return round_up(size, std::max(uint64_t{1} << (exponent - std::bit_width(exponent)), kSmallestPadding));
}

// A rotation that begins after this check sees the caller's directory and lease.
void check_not_rotated(const std::filesystem::path& vault, const BackupKey& key) {
  const auto& [number, newest] = *key.generations.rbegin();
  if (!newest.sealing_key) return check_write_only_key(vault, key);
  const Descriptor directory = open_vault_directory(vault);
  check_no_keys_lost(directory.get());
  if (read_config(directory.get(), vault.native()).generations.back().number == number) return;
  throw Error("the vault's keys were rotated meanwhile; run the command again", Failure::failed, EAGAIN);
}

}  // namespace

std::string new_backup_file_name() { return to_hex(kernel_random<std::array<uint8_t, kNameBytes>>()); }

BackupStore::BackupStore(Engine& engine, const std::filesystem::path& vault, BackupKey key,
                         std::optional<Lease::Purpose> purpose)
    : key_(std::move(key)),
      chunker_(*key_.secret, key_.later_id_keys),
      top_(open_key_directory(vault, key_.id, purpose ? IfMissing::make : IfMissing::leave)),
      data_keys_(backup_key_set(engine, key_, BackupWrap::rsa)),
      index_keys_(backup_key_set(engine, key_, BackupWrap::symmetric)) {
  const IfMissing if_missing = purpose ? IfMissing::make : IfMissing::leave;
  const auto existing = [&](Shelf shelf) {
    return open_below(top_, kShelfNames[static_cast<size_t>(shelf)], IfMissing::leave);
  };
  // Made anew, it would tell whoever frees space that no pack is needed.
  if (purpose && !existing(Shelf::snapshots) && !list_hex_names(existing(Shelf::packs).get(), kNameBytes).empty()) {
    throw damage_error(quote(stored_path(Shelf::snapshots, "")) +
                       " is missing; put it back or, if it is lost for good, make an empty one");
  }
  for (size_t i = 0; i < shelves_.size(); ++i) shelves_[i] = open_below(top_, kShelfNames[i], if_missing);
  if (purpose) {
    lease_ = std::make_unique<Lease>(open_below(top_, "leases", if_missing), *purpose);
    check_not_rotated(vault, key_);
  }
  // A file gets its name only once it is whole and synced, so it needs no marker, and none may excuse anything in it.
  const ContentsOptions options{.writable = purpose.has_value(), .strict = true, .buffer_memory = 64 * kMiB};
  data_ = std::make_unique<Contents>(engine, *data_keys_, Descriptor(), options);
  indexes_ = std::make_unique<Contents>(engine, *index_keys_, Descriptor(), options);
}

std::string BackupStore::stored_path(Shelf shelf, const std::string& name) const {
  return "backups/" + backup_key_name(key_.id) + "/" + kShelfNames[static_cast<size_t>(shelf)] + "/" + name;
}

std::vector<std::string> BackupStore::list(Shelf shelf) const {
  return list_hex_names(directory_of(shelf), kNameBytes);
}

bool BackupStore::has(Shelf shelf, const std::string& name) const {
  return status_at(directory_of(shelf), name).has_value();
}

void BackupStore::drop_cached_packs() const {
  for (const std::string& name : list(Shelf::packs)) {
    const Descriptor pinned = pin_at(directory_of(Shelf::packs), name);
    if (pinned) posix_fadvise(open_regular(pinned.get(), O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

std::unique_ptr<File> BackupStore::open(Shelf shelf, const std::string& name) const {
  const std::string path = stored_path(shelf, name);
  const std::string action = "cannot open " + quote(path);
  const Descriptor pinned(check_os(pin_at(directory_of(shelf), name).release(), action));
  auto file = std::make_shared<const Descriptor>(check_os(open_regular(pinned.get(), O_RDONLY).release(), action));
  return contents_of(shelf).open(stored_file_on_disk(std::move(file)), path);
}

void BackupStore::publish(Shelf shelf, const std::string& name, const std::vector<ByteView>& parts) const {
  Contents& contents = contents_of(shelf);
  const std::string temporary = new_backup_file_name();
  auto held_open = std::make_shared<const Descriptor>(lease_->create(temporary));
  try {
    const std::unique_ptr<File> file = contents.create(stored_file_on_disk(held_open), stored_path(shelf, name));
    uint64_t size = 0;
    for (const ByteView part : parts) {
      file->write(size, part);
      size += part.size();
    }
    if (shelf != Shelf::index) file->write(size, Bytes(padded_size(size) - size));
    file->sync();
  } catch (const Error&) {
    held_open.reset();
    lease_->discard(temporary);  // On a full disk, a smaller file may still fit.
    throw;
  }
  lease_->move_out(temporary, directory_of(shelf), name);
}

void BackupStore::sync(Shelf shelf) const { sync_open_directory(directory_of(shelf)); }

void BackupStore::remove(Shelf shelf, const std::string& name) const {
  if (lease_) return lease_->remove(directory_of(shelf), name);
  const std::string action = "cannot remove " + quote(stored_path(shelf, name));
  if (unlinkat(directory_of(shelf), name.c_str(), 0) < 0 && errno != ENOENT) throw os_error(action);
}

std::multimap<std::string, time_t> BackupStore::doomed_packs() const {
  std::multimap<std::string, time_t> doomed;
  const Descriptor marks = open_below(top_, kDoomedFolder, IfMissing::leave);
  if (!marks) return doomed;
  for (const std::string& mark : list_directory(marks.get(), "the doomed packs")) {
    const std::string name = mark.substr(0, 2 * kNameBytes);
    time_t deadline = 0;
    std::from_chars(mark.data() + std::min(name.size() + 1, mark.size()), mark.data() + mark.size(), deadline);
    if (mark == doom_mark(name, deadline)) doomed.emplace(name, deadline);
  }
  return doomed;
}

void BackupStore::doom(const std::string& name, time_t deadline) const {
  add_mark(kDoomedFolder, doom_mark(name, deadline));
}

void BackupStore::lift_doom(const std::string& name, time_t deadline) const {
  remove_mark(kDoomedFolder, doom_mark(name, deadline));
}

std::string BackupStore::source_mark(const std::string& host, const std::string& source) const {
  Bytes subject;
  put_text(subject, host);
  put_text(subject, source);
  return to_hex(hmac_sha256(derive_key(*key_.secret, "gpucryptfs 1 source marks"), {subject}));
}

bool BackupStore::has_had_data(const std::string& host, const std::string& source) const {
  const Descriptor marks = open_below(top_, kSourcesFolder, IfMissing::leave);
  return marks && status_at(marks.get(), source_mark(host, source));
}

void BackupStore::set_has_had_data(const std::string& host, const std::string& source, bool has_data) const {
  if (has_data == has_had_data(host, source)) return;
  has_data ? add_mark(kSourcesFolder, source_mark(host, source))
           : remove_mark(kSourcesFolder, source_mark(host, source));
}

// With no sync: a pack whose mark is lost only waits again, and a source gets its mark from the next backup.
void BackupStore::add_mark(const char* folder, const std::string& mark) const {
  const Descriptor marks = open_below(top_, folder, IfMissing::make);
  const Descriptor held_open = lease_->create(mark);
  lease_->move_out(mark, marks.get(), mark);
}

void BackupStore::remove_mark(const char* folder, const std::string& mark) const {
  lease_->remove(open_below(top_, folder, IfMissing::make).get(), mark);
}

FieldReader fields_of(File& file) {
  return FieldReader([&file, offset = uint64_t{0}, buffer = Bytes()]() mutable {
    // Little at first, so that damage further on does not hide the start.
    buffer.resize(std::clamp<uint64_t>(offset, 2 * kKiB, 64 * kKiB));
    const size_t count = file.read(offset, buffer);
    offset += count;
    return ByteView(buffer).first(count);
  });
}

void check_write_only_key(const std::filesystem::path& vault, const BackupKey& key) {
  const Descriptor top = open_key_directory(vault, key.id, IfMissing::leave);
  if (top && !status_at(top.get(), retirement_record(key))) return;
  throw Error(std::string("this write-only key ") + (top ? "has been retired" : "is not known to this vault") +
                  "; make another with 'gpucryptfs key write-only'",
              Failure::wrong_key, EACCES);
}

Backups::Backups(Engine& engine, std::filesystem::path vault, Config config, const Key256& master_key)
    : engine_(engine), vault_(std::move(vault)), config_(std::move(config)), master_key_(locked_copy(master_key)) {
  if (!is_authentic(config_, master_key)) throw Error("the vault's config has just been replaced; try again");
}

std::vector<uint32_t> Backups::key_ids() const {
  std::vector<uint32_t> ids;
  for (const std::string& name : list_hex_names(open_backups(vault_, IfMissing::leave).get(), sizeof(uint32_t))) {
    ids.push_back(load_big_endian<uint32_t>(from_hex(name)->data()));
  }
  return ids;
}

void Backups::tell_if_retired(uint32_t id, TreeReport& report) const {
  const auto issued = std::ranges::find(config_.generations, generation_of_key_id(id), &Generation::number);
  if (issued == config_.generations.end() || issued->number == config_.generations.back().number) return;
  const Descriptor top = open_key_directory(vault_, id, IfMissing::leave);
  if (!top) return;
  const std::string record = retirement_record(*issued, *master_key_, id);
  const Descriptor file(openat(top.get(), record.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file && errno != EEXIST) throw os_error("cannot retire a write-only key");
  sync_open_directory(top.get());
  if (!file || !issued->is_retired || std::ranges::count(issued->write_only_keys, id) > 0) return;
  report.add({.stored_path = "backups/" + backup_key_name(id),
              .message =
                  "this write-only key was revoked, or was not here when its keys were rotated, and is now told to "
                  "stop; what it wrote since opens only after 'gpucryptfs key rotate --adopt'"});
}

uint32_t Backups::issue_write_only_key(const std::string& path) const {
  const Descriptor backups = open_backups(vault_, IfMissing::make);
  for (;;) {
    auto id_bytes = kernel_random<std::array<uint8_t, sizeof(uint32_t)>>();
    id_bytes[0] = static_cast<uint8_t>(config_.generations.back().number);
    const auto id = load_big_endian<uint32_t>(id_bytes.data());
    const std::string name = backup_key_name(id);
    if (mkdirat(backups.get(), name.c_str(), 0755) < 0) {
      if (errno == EEXIST) continue;
      throw os_error("cannot write to the vault's backups");
    }
    try {
      sync_open_directory(backups.get());
      const BackupKey issued = key(id);
      check_not_rotated(vault_, issued);
      save_write_only_key(issued, path);
    } catch (...) {
      unlinkat(backups.get(), name.c_str(), AT_REMOVEDIR);
      throw;
    }
    return id;
  }
}

}  // namespace gpucryptfs
