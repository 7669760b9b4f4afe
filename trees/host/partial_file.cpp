#include "trees/host/partial_file.hpp"

#include <fcntl.h>
#include <sys/xattr.h>

namespace gpucryptfs {
namespace {

// A descriptor made with O_PATH takes the slower way through /proc.
class HostAttributes final : public AttributeSink {
 public:
  explicit HostAttributes(int descriptor) : descriptor_(descriptor) {}

  void set_owner(uid_t user, gid_t group) override {
    check_os(fchownat(descriptor_, "", user, group, AT_EMPTY_PATH), "cannot set the owner");
  }
  void set_xattr(const PlainXattr& xattr) override {
    const std::string action = "cannot set the attribute " + quote(xattr.name);
    check_os(setxattr(path().c_str(), xattr.name.c_str(), xattr.value.data(), xattr.value.size(), 0), action);
  }
  void remove_acl(const char* name) override {
    check_os(removexattr(path().c_str(), name), "cannot remove the ACL that it inherited");
  }
  void set_mode(mode_t mode) override {
    if (fchmod(descriptor_, mode) < 0) check_os(chmod(path().c_str(), mode), "cannot set the mode");
  }
  void set_times(timespec access, timespec modification) override {
    const std::array times{access, modification};
    if (futimens(descriptor_, times.data()) == 0) return;
    check_os(utimensat(AT_FDCWD, path().c_str(), times.data(), 0), "cannot set the times");
  }

 private:
  [[nodiscard]] std::string path() const { return path_through(descriptor_); }

  const int descriptor_;
};

Descriptor make_new_file(int directory, const std::string& name) {
  Descriptor file(openat(directory, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  check_made(file.get());
  return file;
}

// Takes the name with an empty file, which nobody can do twice, and replaces only that.
void rename_over_own_file(int directory, const std::string& from, const std::string& to) {
  make_new_file(directory, to);
  if (const auto there = status_at(directory, to); there && (!S_ISREG(there->st_mode) || there->st_size > 0)) {
    throw already_there();
  }
  if (renameat(directory, from.c_str(), directory, to.c_str()) == 0) return;
  const int error_number = errno;
  unlinkat(directory, to.c_str(), 0);
  throw os_error("cannot give the copy its name", error_number);
}

}  // namespace

void check_made(int result) {
  if (result < 0) throw errno == EEXIST ? already_there() : os_error("cannot make the copy");
}

void set_host_attributes(int entry, const SetAttributes& set_attributes) {
  HostAttributes sink(entry);
  set_attributes(sink);
}

PartialFile::PartialFile(std::shared_ptr<const DirectoryClaim> claim, bool needs_own_sync)
    : claim_(std::move(claim)),
      needs_own_sync_(needs_own_sync),
      partial_name_(claim_->new_name()),
      file_(make_new_file(claim_->directory(), partial_name_)) {}

PartialFile::~PartialFile() {
  file_ = {};  // First, or NFS and FUSE would keep the file under yet another name.
  if (!partial_name_.empty()) unlinkat(claim_->directory(), partial_name_.c_str(), 0);
}

void PartialFile::write(uint64_t offset, ByteView data) {
  write_fully_at(file_.get(), offset, data, "the copy");
  // A large file starts for the disk at once. Otherwise the disk would idle until the sync.
  if (data.size() >= 64 * kKiB && offset + data.size() >= kMiB) {
    sync_file_range(file_.get(), static_cast<off_t>(offset), std::ssize(data), SYNC_FILE_RANGE_WRITE);
  }
}

void PartialFile::resize(uint64_t size) { check_os(ftruncate(file_.get(), size), "cannot resize the copy"); }

bool PartialFile::close(const SetAttributes& set_attributes) {
  set_host_attributes(file_.get(), set_attributes);
  if (needs_own_sync_) check_os(fsync(file_.get()), "cannot write the copy to the disk");
  check_os(::close(file_.release()), "cannot write the copy");  // A network filesystem may tell of a failure only now.
  return needs_own_sync_;
}

void PartialFile::give_name(const std::string& name) {
  const int directory = claim_->directory();
  const int result = renameat2(directory, partial_name_.c_str(), directory, name.c_str(), RENAME_NOREPLACE);
  if (result == 0 || errno != EINVAL) {
    check_made(result);
  } else if (linkat(directory, partial_name_.c_str(), directory, name.c_str(), 0) == 0) {  // It lacks that flag.
    check_os(unlinkat(directory, partial_name_.c_str(), 0), "copied, but cannot remove the partial name");
  } else if (errno == EEXIST) {
    throw already_there();
  } else {  // It lacks hard links too.
    rename_over_own_file(directory, partial_name_, name);
  }
  partial_name_.clear();
}

}  // namespace gpucryptfs
