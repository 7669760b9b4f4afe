#include "tools/enc/pending_file.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "common/error.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs::enc {
namespace {

// Global, because the signal handler needs it.
std::atomic<const char*> path_to_remove = nullptr;

void remove_and_die(int number) {
  if (const char* path = path_to_remove) unlink(path);
  signal(number, SIG_DFL);
  raise(number);
}

}  // namespace

std::string directory_part(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

PendingFile::PendingFile(const std::string& path, const std::optional<struct stat>& replaced, std::string what)
    : path_(path),
      replaced_(replaced),
      what_(std::move(what)),
      hidden_path_(directory_part(path) + ".gpucryptfs-enc-" + to_hex(kernel_random<std::array<uint8_t, 8>>())) {
  const mode_t mode = replaced ? 0600 : 0666;
  file_ = Descriptor(open(directory_part(path).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  if (file_ && access(link_to_file().c_str(), F_OK) == 0) return;

  const std::string action = "cannot make a file in the directory of " + what_;
  remove_on_signals();
  file_ = Descriptor(open(hidden_path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
  if (!file_) {
    path_to_remove = nullptr;
    throw os_error(action);
  }
  has_name_ = true;
}

PendingFile::~PendingFile() {
  file_ = {};  // First, or NFS and FUSE would keep the file under yet another name.
  if (has_name_) unlink(hidden_path_.c_str());
  path_to_remove = nullptr;
}

void PendingFile::commit() {
  const std::string action = "cannot write " + what_;
  if (replaced_) {
    take_permissions();
    // A power cut must not leave the old contents gone and the new ones unwritten.
    if (fsync(file_.get()) < 0 && errno != EINVAL) throw os_error(action);
  }
  if (!has_name_) {
    remove_on_signals();
    check_os(linkat(AT_FDCWD, link_to_file().c_str(), AT_FDCWD, hidden_path_.c_str(), AT_SYMLINK_FOLLOW), action);
    has_name_ = true;
  }
  check_os(close(file_.release()), action);  // Some filesystems report a full disk only now.
  check_os(rename(hidden_path_.c_str(), path_.c_str()), action);
  has_name_ = false;
}

std::string PendingFile::link_to_file() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

// Where a step is not allowed, the file stays more private than the old one.
void PendingFile::take_permissions() const {
  constexpr const char* kAcl = "system.posix_acl_access";
  const int file = file_.get();
  bool same_groups = fchown(file, replaced_->st_uid, replaced_->st_gid) == 0 ||
                     fchown(file, static_cast<uid_t>(-1), replaced_->st_gid) == 0;
  fremovexattr(file, kAcl);  // One from the directory.
  Bytes acl(XATTR_SIZE_MAX);
  if (const ssize_t size = getxattr(path_.c_str(), kAcl, acl.data(), acl.size()); size > 0) {
    same_groups = same_groups && fsetxattr(file, kAcl, acl.data(), size, 0) == 0;
  }
  fchmod(file, replaced_->st_mode & (same_groups ? 0777U : 0707U));
}

void PendingFile::remove_on_signals() {
  path_to_remove = hidden_path_.c_str();
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_DFL) signal(number, remove_and_die);
  }
}

}  // namespace gpucryptfs::enc
