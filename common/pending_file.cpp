#include "common/pending_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

bool rename_unless_taken(int directory, const std::string& from, const std::string& to, std::string_view action) {
  if (renameat2(directory, from.c_str(), directory, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  // NFS and many FUSE servers lack that flag.
  const bool lacks_flag = errno == EINVAL || errno == ENOSYS;
  if (lacks_flag && linkat(directory, from.c_str(), directory, to.c_str(), 0) == 0) {
    check_os(unlinkat(directory, from.c_str(), 0), action);
    return true;
  }
  // With no hard links either, an empty file takes the name, which nobody can do twice, and only that is replaced.
  if (lacks_flag && errno != EEXIST &&
      Descriptor(openat(directory, to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600))) {
    struct stat there{};
    if (fstatat(directory, to.c_str(), &there, AT_SYMLINK_NOFOLLOW) == 0 &&
        (!S_ISREG(there.st_mode) || there.st_size > 0)) {
      return false;
    }
    if (renameat(directory, from.c_str(), directory, to.c_str()) == 0) return true;
    const int error_number = errno;
    unlinkat(directory, to.c_str(), 0);
    throw os_error(action, error_number);
  }
  if (errno != EEXIST) throw os_error(action);
  return false;
}

}  // namespace

PendingFile::PendingFile(int directory, const std::string& temporary_name, mode_t mode, std::string what)
    : PendingFile(directory, std::move(what)) {
  if (!create(temporary_name, mode)) throw os_error(action_);
}

bool PendingFile::create(const std::string& temporary_name, mode_t mode) {
  file_ = Descriptor(openat(directory_, temporary_name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file_) temporary_name_ = temporary_name;
  return static_cast<bool>(file_);
}

void PendingFile::close_and_remove() {
  file_ = {};  // First, or NFS and FUSE would keep the file under yet another name.
  if (!temporary_name_.empty()) unlinkat(directory_, std::exchange(temporary_name_, {}).c_str(), 0);
}

void PendingFile::sync() const { check_os(fsync(file_.get()), action_); }

void PendingFile::rename(int directory, const std::string& name) {
  check_os(renameat(directory_, temporary_name_.c_str(), directory, name.c_str()), action_);
  temporary_name_.clear();
}

bool PendingFile::rename_if_free(const std::string& name) {
  if (!rename_unless_taken(directory_, temporary_name_, name, action_)) return false;
  temporary_name_.clear();
  return true;
}

void PendingFile::close() { check_os(::close(file_.release()), action_); }

}  // namespace gpucryptfs
