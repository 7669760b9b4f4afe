#include "vault/transfer/partial_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/interruption.hpp"
#include "vault/transfer/host_tree.hpp"

namespace gpucryptfs {
namespace {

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

PartialFile::PartialFile(std::shared_ptr<const DirectoryClaim> claim)
    : claim_(std::move(claim)),
      partial_name_(claim_->new_name()),
      file_(make_new_file(claim_->directory(), partial_name_)) {}

PartialFile::~PartialFile() {
  file_ = {};  // First, or NFS and FUSE would keep the file under yet another name.
  if (!partial_name_.empty()) unlinkat(claim_->directory(), partial_name_.c_str(), 0);
}

void PartialFile::write(uint64_t offset, ByteView data) const {
  throw_if_interrupted();
  write_fully_at(get(), offset, data, "the copy");
}

void PartialFile::resize(uint64_t size) const { check_os(ftruncate(get(), size), "cannot resize the copy"); }

// A network filesystem may tell of a failed write only now.
void PartialFile::close() { check_os(::close(file_.release()), "cannot write the copy"); }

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
