#include "tools/enc/output.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs::enc {
namespace {

constexpr uint64_t kSmallestMapping = 4 * kMiB;

// Where a path's last part leads, even if nothing is there yet. Nothing if it stands for an open descriptor, as
// /dev/stdout does.
std::optional<std::string> follow_links(std::string path, const std::string& action) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    const std::string directory = directory_part(path);
    struct statfs filesystem{};
    if (statfs(directory.c_str(), &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC) return std::nullopt;
    std::string target(PATH_MAX, '\0');
    const ssize_t size = readlink(path.c_str(), target.data(), target.size());
    if (size < 0) return path;
    target.resize(size);
    path = target.starts_with('/') ? target : directory + target;
  }
  throw os_error(action, ELOOP);
}

}  // namespace

bool is_standard_output(const std::string& path) {
  struct stat named{};
  struct stat standard{};
  return path == "-" || (stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
                         named.st_dev == standard.st_dev && named.st_ino == standard.st_ino);
}

Output::Output(const std::string& path, Encoding encoding, Readers readers, const Input& input)
    : name_(path == "-" ? "standard output" : quote(path)) {
  signal(SIGXFSZ, SIG_IGN);  // So that a limit on file size is an error like any other.
  if (encoding != Encoding::binary) encoder_.emplace(encoding == Encoding::base64_one_line);
  if (path == "-") {
    struct stat status{};
    check_os(fstat(STDOUT_FILENO, &status), "cannot write standard output");
    refuse_if_input(status, input);
    in_place_ = Descriptor(check_os(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "cannot write standard output"));
  } else {
    open_path(path, readers, input);
  }
  descriptor_ = pending_ ? pending_->descriptor() : in_place_.get();
  widen_pipe(descriptor_);
}

void Output::open_path(const std::string& path, Readers readers, const Input& input) {
  const std::string action = "cannot write " + name_;
  std::optional<struct stat> existing;
  if (struct stat status{}; stat(path.c_str(), &status) == 0) {
    existing = status;
    refuse_if_input(status, input);
    // A rename would replace even a file that is protected from writing.
    check_os(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS), action);
  } else if (errno != ENOENT || path.empty()) {
    throw os_error(action);
  }
  const std::optional<std::string> target = follow_links(path, action);
  if (target && (!existing || S_ISREG(existing->st_mode))) {
    pending_.emplace(*target, existing, readers, name_);
  } else {
    in_place_ = Descriptor(check_os(open(path.c_str(), O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC), action));
  }
}

void Output::refuse_if_input(const struct stat& status, const Input& input) const {
  const struct stat& other = input.status();
  const bool same_file = status.st_dev == other.st_dev && status.st_ino == other.st_ino;
  const bool same_disk = S_ISBLK(status.st_mode) && S_ISBLK(other.st_mode) && status.st_rdev == other.st_rdev;
  if (same_disk || (same_file && (S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode)))) {
    throw usage_error("the output, " + name_ + ", is the same file as the input; write to another file");
  }
}

bool Output::is_terminal() const { return isatty(descriptor_) != 0; }

// Writes to one file take turns on its lock, and on tmpfs that is most of the run. Page faults do not. Only there is
// a page that has been faulted in certain to stay writable, and only a file with no name is safe from truncation.
bool Output::allow_any_order(uint64_t size) {
  struct statfs filesystem{};
  if (!pending_ || pending_->has_name() || encoder_ || size < kSmallestMapping) return false;
  if (fstatfs(descriptor_, &filesystem) < 0 || filesystem.f_type != TMPFS_MAGIC) return false;
  if (ftruncate(descriptor_, static_cast<off_t>(size)) < 0) return false;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) return false;
  mapping_ = {static_cast<uint8_t*>(start), size};
  madvise(start, size, MADV_DONTDUMP);
  madvise(start, size, MADV_SEQUENTIAL);  // Or unmapping would mark each page as recently used, under a shared lock.
  return true;
}

void Output::write(uint64_t offset, ByteView data) {
  if (data.empty()) return;
  if (!mapping_.empty()) {
    write_mapped(offset, data);
  } else {
    write_next(encoder_ ? encoder_->encode(data) : data);
  }
}

void Output::write_mapped(uint64_t offset, ByteView data) {
  if (offset + data.size() > mapping_.size()) throw Error("the input changed while it was read; try again");
  // A plain write costs less than page faults, so whichever thread finds the file's lock free makes one.
  if (const Lock turn(plain_write_, std::try_to_lock); turn) {
    write_fully_at(descriptor_, offset, data, name_);
    return;
  }
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  const MutableBytes pages = mapping_.subspan(offset - lead, lead + data.size());
  // This fails where a store would raise SIGBUS, and before Linux 5.14. A plain write then works, or names the cause.
  if (madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE) < 0) {
    write_fully_at(descriptor_, offset, data, name_);
    return;
  }
  std::memcpy(&mapping_[offset], data.data(), data.size());
  // The file keeps the pages. Without this, one thread would have to unmap them all at the end.
  madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

// A pipe that we inherit may be non-blocking.
void Output::write_next(ByteView data) {
  while (!data.empty()) {
    const ssize_t count = ::write(descriptor_, data.data(), data.size());
    const int error_number = count < 0 ? errno : ENOSPC;
    if (count > 0) {
      data = data.subspan(count);
    } else if (error_number == EAGAIN) {
      pollfd wanted{.fd = descriptor_, .events = POLLOUT, .revents = 0};
      poll(&wanted, 1, -1);
    } else if (error_number != EINTR) {
      throw os_error("cannot write " + name_, error_number);
    }
  }
}

void Output::commit() {
  if (encoder_) write_next(encoder_->finish());
  unmap();
  if (pending_) {
    pending_->commit();
  } else {
    const std::string action = "cannot write " + name_;
    check_os(close(in_place_.release()), action);
  }
}

void Output::unmap() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
  mapping_ = {};
}

}  // namespace gpucryptfs::enc
