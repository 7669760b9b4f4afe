#include "storage/byte_locks.hpp"

#include <fcntl.h>

#include <thread>

#include "common/error.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kByteLocksFile = "byte-locks";
constexpr std::chrono::microseconds kFirstPause{20};
constexpr std::chrono::microseconds kLongestPause{5000};

struct flock range_of_byte(int type, uint64_t byte) {
  struct flock range{};
  range.l_type = static_cast<int16_t>(type);
  range.l_start = static_cast<off_t>(byte);
  range.l_len = 1;
  return range;
}

int control_byte(int file, int command, int type, uint64_t byte) {
  struct flock range = range_of_byte(type, byte);
  return fcntl(file, command, &range);
}

Descriptor make_byte_locks_file(int vault_directory) {
  Descriptor file(openat(vault_directory, kByteLocksFile, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file) return file;
  const struct stat model = status_of(vault_directory);
  share_like(file.get(), model, 0644U | (model.st_mode & (S_IWGRP | S_IWOTH)));
  return file;
}

// Empty if the file is missing, or cannot be locked.
Descriptor open_byte_locks_file(int vault_directory, int flags) {
  const Descriptor path_fd = open_path_at(vault_directory, kByteLocksFile);
  if (!path_fd && errno == ENOENT) return {};
  Descriptor file = path_fd ? open_regular(path_fd.get(), flags) : Descriptor();
  if (!file && errno == EIO) throw Error("the vault's file byte-locks is not a regular file; remove it");
  check_os(file.get(), "cannot open the vault's file byte-locks");
  return control_byte(file.get(), F_OFD_GETLK, F_RDLCK, 0) == 0 ? std::move(file) : Descriptor();
}

}  // namespace

ByteLocks::Held& ByteLocks::Held::operator=(Held&& other) noexcept {
  Held previous(std::move(other));
  std::swap(file_, previous.file_);
  std::swap(byte_, previous.byte_);
  return *this;
}

ByteLocks::Held::~Held() {
  if (file_ >= 0) control_byte(file_, F_OFD_SETLK, F_UNLCK, byte_);
}

ByteLocks::ByteLocks(int vault_directory) {
  if (!make_byte_locks_file(vault_directory) && errno != EEXIST && !is_lack_of_room(errno)) {
    throw os_error("cannot make the vault's file byte-locks");
  }
  file_ = open_byte_locks_file(vault_directory, O_RDWR);
}

ByteLocks ByteLocks::for_sharing(int vault_directory) {
  make_byte_locks_file(vault_directory);
  return existing(vault_directory);
}

ByteLocks ByteLocks::existing(int vault_directory) {
  ByteLocks locks;
  locks.file_ = open_byte_locks_file(vault_directory, O_RDONLY);
  return locks;
}

bool ByteLocks::is_taken(uint64_t byte) const {
  if (!file_) return false;
  struct flock range = range_of_byte(F_WRLCK, byte);
  check_os(fcntl(file_.get(), F_OFD_GETLK, &range), "cannot test a lock in the vault");
  return range.l_type != F_UNLCK;
}

// It polls, since a call that waits could not give up on a holder that has been stopped.
std::optional<ByteLocks::Held> ByteLocks::lock(uint64_t byte, Kind kind, std::chrono::milliseconds patience) const {
  if (!file_) return Held();
  std::chrono::microseconds waited{};
  for (auto pause = kFirstPause;; waited += pause, pause = std::min(2 * pause, kLongestPause)) {
    if (control_byte(file_.get(), F_OFD_SETLK, kind == Kind::shared ? F_RDLCK : F_WRLCK, byte) == 0)
      return Held(file_.get(), byte);
    if (errno != EAGAIN && errno != EACCES && errno != EINTR) throw os_error("cannot take a lock in the vault");
    if (waited >= patience) return std::nullopt;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace gpucryptfs
