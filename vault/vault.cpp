#include "vault/vault.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/error.hpp"
#include "common/lock_file.hpp"
#include "common/log.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "storage/mount_table.hpp"
#include "storage/store_calls.hpp"
#include "storage/store_kind.hpp"
#include "vault/contents/markers.hpp"
#include "vault/rotation_journal.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kFlockFile = "lock";
constexpr const char* kTreeDirectory = "tree";

Error path_error(std::string_view action, const std::filesystem::path& path, int error_number = errno) {
  return os_error(fmt::format("{} {}", action, quote(path.native())), error_number);
}

// A filesystem's root or a synced folder holds these from the start.
void check_empty(const Descriptor& directory, const std::filesystem::path& path) {
  for (const std::string& name : list_directory(directory.get(), "a directory")) {
    if (name == "lost+found" || name == ".stfolder" || name == ".DS_Store") continue;
    throw Error(fmt::format("{} is {}; give a new or an empty directory", quote(path.native()),
                            has_config(path) ? "a vault already" : "not empty"),
                Failure::failed, ENOTEMPTY);
  }
}

Error second_writer_error(const std::filesystem::path& path) {
  std::string cause = "is being written by another process; wait for that to finish";
  for (const VaultMount& mount : mounted_vaults()) {
    if (mount.vault != path) continue;
    cause = fmt::format("is mounted at {}; use that mount, or unmount it first", quote(mount.mount_point.native()));
    break;
  }
  return Error(fmt::format("the vault {} {}", quote(path.native()), cause), Failure::failed, EBUSY);
}

// Empty if there is no lock file and none is to be made. A process makes it only after it has found none. If it exists
// by then, another writer has started meanwhile, and may have rotated the keys.
Descriptor open_flock_file(const Descriptor& directory, const std::filesystem::path& path, IfMissing if_missing) {
  Descriptor lock;
  if (if_missing == IfMissing::make) {
    lock = Descriptor(openat(directory.get(), kFlockFile, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (!lock && errno == EEXIST) throw second_writer_error(path);
  } else {
    const Descriptor path_fd = open_path_at(directory.get(), kFlockFile);
    if (!path_fd && errno == ENOENT) return {};
    if (path_fd && !S_ISREG(status_of(path_fd.get()).st_mode)) {
      throw Error(quote((path / kFlockFile).native()) + " is not a regular file; if this is a vault, remove it");
    }
    if (path_fd) lock = open_regular(path_fd.get(), O_RDWR);
  }
  if (!lock) throw path_error("cannot write to the vault", path);
  return lock;
}

}  // namespace

Descriptor open_vault_directory(const std::filesystem::path& path) {
  Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory) return directory;
  const Error error = path_error("cannot open the vault", path);
  throw Error(fmt::format("{}; check the path", error.what()), Failure::failed, error.error_number());
}

bool is_on_read_only_store(const std::filesystem::path& vault) {
  if (access(vault.c_str(), W_OK) != 0 && errno == EROFS) return true;
  // ext4 after an error, and a network share, may say so only when a file is opened for writing.
  for (const char* name : {kFlockFile, kConfigName, kSpareConfigName}) {
    const Descriptor path_fd = open_path_at(AT_FDCWD, vault / name);
    if (path_fd) return !open_regular(path_fd.get(), O_RDWR) && errno == EROFS;
  }
  return false;
}

void Vault::check_place(const std::filesystem::path& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0) return check_empty(open_vault_directory(path), path);
  if (errno != ENOENT || path.empty()) throw path_error("cannot make the directory", path);
  const std::filesystem::path parent = (path.has_filename() ? path : path.parent_path()).parent_path() / ".";
  if (access(parent.c_str(), W_OK | X_OK) < 0) throw path_error("cannot make the directory", path);
}

void Vault::create(const std::filesystem::path& path, const WriteConfig& write_config) {
  const bool is_new = mkdir(path.c_str(), 0700) == 0;
  if (!is_new && errno != EEXIST) throw path_error("cannot make the directory", path);
  try {
    const Descriptor directory = open_vault_directory(path);
    check_empty(directory, path);
    // The new directory's own name must last, too.
    const Descriptor parent(openat(directory.get(), "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (is_new && parent) sync_open_directory(parent.get());
    write_config(directory);
    // The config alone makes a vault: every writer makes what is missing of the rest.
    try {
      open_subdirectory(directory.get(), kMarkersDirectory, IfMissing::make);
      open_subdirectory(directory.get(), kTreeDirectory, IfMissing::make);
      open_flock_file(directory, path, IfMissing::make);
      make_marker_reserve(directory.get());
    } catch (const Error& error) {
      log_warning(error.what());
    }
  } catch (...) {
    if (is_new) rmdir(path.c_str());
    throw;
  }
}

void Vault::take_writer_lock(const Descriptor& directory, Descriptor flock_file) {
  lock_ = std::move(flock_file);
  if (!lock_) return;
  const bool is_locked = flock(lock_.get(), LOCK_EX | LOCK_NB) == 0;
  if (!is_locked && errno == EWOULDBLOCK) throw second_writer_error(path_);
  if (!is_locked && errno != ENOLCK && errno != ENOSYS && errno != EOPNOTSUPP) {
    throw path_error("cannot lock the vault", path_);
  }
  if (is_locked && !locks_may_be_local(lock_.get())) return;

  lock_file_ = std::make_unique<LockFile>(directory, "writer-", is_locked);
  const std::optional<LockFile::Rival> rival = lock_file_->find_rival();
  if (!rival) return;
  if (rival->is_running) throw second_writer_error(path_);
  throw Error(fmt::format("the vault {} is being written from another machine or container; wait for that to finish, "
                          "or if you are sure that it has ended, remove the lock file {}",
                          quote(path_.native()), quote((path_ / rival->name).native())),
              Failure::failed, EBUSY);
}

Vault::Vault(const std::filesystem::path& path, Engine& engine, const Unlock& unlock, const VaultOptions& options) {
  Descriptor directory = open_vault_directory(path);
  std::error_code failure;
  path_ = std::filesystem::canonical(path, failure);
  if (failure) throw path_error("cannot open the vault", path, failure.value());
  if (access(path_through(directory.get()).c_str(), F_OK) < 0) throw Error("/proc is not mounted; mount it");

  if (options.writable) take_writer_lock(directory, open_flock_file(directory, path_, IfMissing::leave));
  keys_ = unlock(directory);
  if (options.writable && !lock_) take_writer_lock(directory, open_flock_file(directory, path_, IfMissing::make));
  if (options.writable && !options.repairing) check_no_keys_lost(directory.get());
  if (options.writable) apply_leftover_journals(directory.get(), *keys_);

  const IfMissing if_missing = options.writable ? IfMissing::make : IfMissing::leave;
  // Only an O_PATH descriptor, since the root's mode is the user's to choose.
  Descriptor root = open_path_at(directory.get(), kTreeDirectory, O_DIRECTORY);
  if (!root) root = open_subdirectory(directory.get(), kTreeDirectory, if_missing);
  lists_ = std::make_unique<Lists>(open_path_at(directory.get(), "."), *keys_);
  contents_ =
      std::make_unique<Contents>(engine, *keys_, open_subdirectory(directory.get(), kMarkersDirectory, if_missing),
                                 ContentsOptions{.writable = options.writable,
                                                 .secures_space = true,
                                                 .strict = options.strict,
                                                 .buffer_memory = options.buffer_memory,
                                                 .lists = lists_.get()});
  if (options.writable) make_marker_reserve(directory.get());
  tree_ = std::make_unique<Tree>(
      *contents_, keys_->first_epoch()->name_key, std::move(root), std::move(directory),
      TreeOptions{.writable = options.writable, .cached_directories = options.cached_directories});

  // A reader cannot tell a leftover marker from a live writer's.
  if (options.writable && !options.strict && !options.repairing && contents_->leftover_marker_count() > 0) {
    log_warning(
        fmt::format("the vault {} was not closed cleanly; you can use it, but its checks are weaker until you repair "
                    "it: first unmount it if it is mounted, then run {}",
                    quote(path_.native()), quote_command("fsck --repair", path_)));
  }
}

Vault::~Vault() {
  try {
    if (!was_closed_) close();
  } catch (const std::exception& error) {
    log_error(error.what());
  }
}

void Vault::close() {
  was_closed_ = true;
  contents_->close();
  // Names and attributes change with no marker.
  tree_->sync_changes();
  lock_file_.reset();
  // Closing is not enough while a forked child holds a copy of the descriptor.
  if (lock_) flock(lock_.get(), LOCK_UN);
  lock_ = {};
}

}  // namespace gpucryptfs
