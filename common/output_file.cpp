#include "common/output_file.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kAccessAcl = "system.posix_acl_access";

// Global, because the signal handler needs it.
std::atomic<const char*> path_to_remove = nullptr;

void remove_and_die(int number) {
  if (const char* path = path_to_remove) unlink(path);
  signal(number, SIG_DFL);
  raise(number);
}

std::string hidden_path_beside(const std::string& path, const Digest& tag) {
  return directory_part(path) + ".gpucryptfs-pending-" + to_hex(ByteView(tag).first(8));
}

bool leads_to(const std::string& path, const Descriptor& file) {
  struct stat named{};
  struct stat opened{};
  return lstat(path.c_str(), &named) == 0 && fstat(file.get(), &opened) == 0 && named.st_dev == opened.st_dev &&
         named.st_ino == opened.st_ino;
}

// A writer holds a lock on its file for as long as it lives.
void remove_if_abandoned(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) < 0 || !S_ISREG(status.st_mode)) return;
  Descriptor file(open(path.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!file || (flock(file.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)) return;
  file = {};
  unlink(path.c_str());
}

}  // namespace

std::string directory_part(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

OutputFile::OutputFile(const std::string& path, const std::optional<struct stat>& replaced, Readers readers,
                       std::string what)
    : PendingFile(AT_FDCWD, std::move(what)),
      path_(path),
      replaced_(replaced),
      hidden_path_(hidden_path_beside(path, kernel_random<Digest>())) {
  const std::string directory = directory_part(path);
  const bool is_private =
      replaced || readers == Readers::owner ||
      (readers == Readers::not_by_acl && getxattr(directory.c_str(), "system.posix_acl_default", nullptr, 0) > 0);
  const mode_t mode = is_private ? 0600 : 0666;
  file_ = Descriptor(open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  if (!file_ || access(path_through(file_.get()).c_str(), F_OK) < 0) create_with_name(mode);
  // The mode masks an inherited ACL for now, but a later chmod would bring it to life.
  if (is_private) fremovexattr(file_.get(), kAccessAcl);
}

// The name follows from the path, so that the next run finds what a killed one left. If it is in use, any other will
// do.
void OutputFile::create_with_name(mode_t mode) {
  const std::string usual = hidden_path_beside(path_, sha256({bytes_of(path_.substr(path_.rfind('/') + 1))}));
  remove_if_abandoned(usual);
  for (const std::string& name : {usual, hidden_path_}) {
    if (!create(name, mode)) continue;
    hidden_path_ = name;
    remove_on_signals();
    flock(file_.get(), LOCK_EX | LOCK_NB);
    return;
  }
  const int error_number = errno;
  throw os_error("cannot write " + what_ + ", since no file can be made in its directory", error_number);
}

OutputFile::~OutputFile() {
  if (has_name() && !leads_to(hidden_path_, file_)) temporary_name_.clear();  // The name is now another writer's.
  close_and_remove();
  path_to_remove = nullptr;
}

void OutputFile::commit() {
  if (replaced_) take_permissions();
  sync_if_possible(file_.get(), action_);
  // Some filesystems report a full disk only to a close.
  check_os(::close(check_os(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), action_)), action_);
  // Where locks do not work, another run may have taken our file for an abandoned one.
  if (has_name() && !leads_to(hidden_path_, file_)) throw Error(action_ + ": another program is writing it too");

  if (replaced_) {
    if (!has_name()) {
      remove_on_signals();
      if (!link_as(hidden_path_)) throw os_error(action_, EEXIST);
      temporary_name_ = hidden_path_;
    }
    rename(AT_FDCWD, path_);
  } else if (!(has_name() ? rename_if_free(path_) : link_as(path_))) {
    throw Error(what_ + " exists already, and was left as it is; give another name", Failure::failed, EEXIST);
  }
  temporary_name_.clear();
  path_to_remove = nullptr;
  sync_name();
}

bool OutputFile::link_as(const std::string& path) const {
  if (linkat(AT_FDCWD, path_through(file_.get()).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno != EEXIST) throw os_error(action_);
  return false;
}

void OutputFile::sync_name() const {
  try {
    const Descriptor directory(open(directory_part(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (directory) return sync_if_possible(directory.get(), action_);
    check_os(syncfs(file_.get()), action_);  // Not every directory that can be written can be read.
  } catch (const Error&) {
    if (!replaced_) unlink(path_.c_str());
    throw;
  }
}

// Where a step is not allowed, the file stays more private than the old one.
void OutputFile::take_permissions() const {
  const int file = file_.get();
  bool same_groups = fchown(file, replaced_->st_uid, replaced_->st_gid) == 0 ||
                     fchown(file, static_cast<uid_t>(-1), replaced_->st_gid) == 0;
  Bytes acl(XATTR_SIZE_MAX);
  if (const ssize_t size = getxattr(path_.c_str(), kAccessAcl, acl.data(), acl.size()); size > 0) {
    same_groups = same_groups && fsetxattr(file, kAccessAcl, acl.data(), size, 0) == 0;
  }
  fchmod(file, replaced_->st_mode & (same_groups ? 0777U : 0707U));
}

void OutputFile::remove_on_signals() {
  path_to_remove = hidden_path_.c_str();
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_DFL) signal(number, remove_and_die);
  }
}

void write_private_file(const std::string& path, ByteView contents) {
  OutputFile file(path, std::nullopt, Readers::owner, quote(path));
  file.append(contents);
  file.commit();
}

}  // namespace gpucryptfs
