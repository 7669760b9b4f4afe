#include "vault/walk/rotation_journal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kPrefix = "rotation-";
constexpr size_t kRandomNameBytes = 8;
constexpr size_t kLargestJournal = 512 * kMiB;
constexpr std::string_view kJournalLabel = "the rotation journal";
constexpr std::string_view kCannotWrite = "cannot write the rotation journal into the vault";

// An entry is these numbers, and then its path.
enum Field : uint8_t { kInode, kMode, kSeconds, kNanoseconds, kPathSize, kFieldCount };
constexpr size_t kFixedSize = kFieldCount * sizeof(uint64_t);

Digest mac_of(const KeySet& keys, ByteView body) {
  const std::string label = format_label(FormatVersion::v1, "rotation note");
  return hmac_sha256(keys.header_key(keys.newest_generation()).value(), {bytes_of(label), body});
}

Bytes encode(std::span<const JournalEntry> entries) {
  Bytes body;
  for (const JournalEntry& entry : entries) {
    const size_t start = body.size();
    body.resize(start + kFixedSize + entry.stored_path.size());
    const auto put = [&](Field field, uint64_t value) {
      store_big_endian(&body[start + field * sizeof(value)], value);
    };
    put(kInode, entry.inode);
    put(kMode, entry.mode);
    put(kSeconds, entry.modified.tv_sec);
    put(kNanoseconds, entry.modified.tv_nsec);
    put(kPathSize, entry.stored_path.size());
    std::ranges::copy(entry.stored_path, body.data() + start + kFixedSize);
  }
  return body;
}

void decode(ByteView body, std::vector<JournalEntry>& entries) {
  while (body.size() >= kFixedSize) {
    const auto get = [&](Field field) { return load_big_endian<uint64_t>(&body[field * sizeof(uint64_t)]); };
    if (get(kPathSize) > body.size() - kFixedSize) return;
    entries.push_back({.stored_path = std::string(text_of(body.subspan(kFixedSize, get(kPathSize)))),
                       .inode = get(kInode),
                       .mode = static_cast<mode_t>(get(kMode)),
                       .modified = {static_cast<time_t>(get(kSeconds)), static_cast<long>(get(kNanoseconds))}});
    body = body.subspan(kFixedSize + get(kPathSize));
  }
}

// A journal that is not authentic was cut short, so nothing that it names has been touched.
void read_journal(int vault_directory, const std::string& name, const KeySet& keys,
                  std::vector<JournalEntry>& entries) {
  const Descriptor path_fd = open_path_at(vault_directory, name);
  const Descriptor file = path_fd ? open_regular(path_fd.get(), O_RDONLY) : Descriptor();
  if (!file) return;
  Digest mac{};
  Bytes body(std::min<size_t>(status_of(file.get()).st_size, kLargestJournal));
  read_fully(file.get(), mac, kJournalLabel);
  body.resize(read_fully(file.get(), body, kJournalLabel));
  if (equal_in_constant_time(mac, mac_of(keys, body))) decode(body, entries);
}

// Times and modes are not worth refusing a vault for, so what cannot be reached or changed is passed over.
void put_back(int vault_directory, const JournalEntry& entry) {
  Descriptor path_fd;
  for (const std::filesystem::path& name : std::filesystem::path(entry.stored_path)) {
    if (name == ".." || name.is_absolute()) return;
    path_fd = open_path_at(path_fd ? path_fd.get() : vault_directory, name.native());
    if (!path_fd) return;
  }
  if (!path_fd) return;
  const struct stat status = status_of(path_fd.get());
  if ((status.st_mode & S_IFMT) != (entry.mode & S_IFMT)) return;
  const std::string path = path_through(path_fd.get());
  const std::array times{timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, entry.modified};
  utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
  // Another file that has taken the name must not become setuid.
  if (status.st_mode != entry.mode && status.st_ino == entry.inode) chmod(path.c_str(), entry.mode & ALLPERMS);
}

}  // namespace

JournalEntry journal_entry(std::string stored_path, const struct stat& status) {
  return {std::move(stored_path), status.st_ino, status.st_mode, status.st_mtim};
}

RotationJournal::RotationJournal(int vault_directory, const KeySet& keys, std::span<const JournalEntry> entries)
    : vault_directory_(vault_directory),
      name_(std::string(kPrefix).append(to_hex(kernel_random<std::array<uint8_t, kRandomNameBytes>>()))) {
  const Bytes body = encode(entries);
  const Descriptor file(
      check_os(openat(vault_directory_, name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), kCannotWrite));
  try {
    write_fully(file.get(), mac_of(keys, body), kJournalLabel);
    write_fully(file.get(), body, kJournalLabel);
    check_os(fsync(file.get()), kCannotWrite);
    sync_open_directory(vault_directory_);
  } catch (...) {
    unlinkat(vault_directory_, name_.c_str(), 0);
    throw;
  }
}

RotationJournal::~RotationJournal() { unlinkat(vault_directory_, name_.c_str(), 0); }

void apply_leftover_journals(int vault_directory, const KeySet& keys) {
  std::vector<std::string> names = list_directory(vault_directory, "the vault");
  std::erase_if(names, [](const std::string& name) {
    return !name.starts_with(kPrefix) || name.size() != kPrefix.size() + 2 * kRandomNameBytes;
  });
  // A journal that cannot be removed would undo this writer's changes at the next start.
  if (names.empty() || faccessat(vault_directory, ".", W_OK, AT_EACCESS) < 0) return;

  std::vector<JournalEntry> entries;
  for (const std::string& name : names) read_journal(vault_directory, name, keys, entries);
  // A directory's own mode may bar the way to what it holds, so it comes later.
  std::ranges::sort(entries, std::greater(), [](const JournalEntry& entry) { return entry.stored_path.size(); });
  for (const JournalEntry& entry : entries) put_back(vault_directory, entry);
  for (const std::string& name : names) unlinkat(vault_directory, name.c_str(), 0);
  sync_open_directory(vault_directory);
}

}  // namespace gpucryptfs
