#include "daemon/fuse/request.hpp"

#include <fuse_lowlevel.h>
#include <unistd.h>

#include <cstring>

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kRequestSpace = kLargestTransfer + kPageSize;
constexpr size_t kBytesBeforeWrittenData = sizeof(fuse_in_header) + sizeof(fuse_write_in);
// A write's data then starts on a page boundary, where copies are quickest.
constexpr size_t kPlaceInBuffer = kRoomBeforeHeldData - kBytesBeforeWrittenData;
static_assert(kPlaceInBuffer + kRequestSpace <= kBatchPages * kPageSize);

constexpr uint32_t kLargeTransfer = 64 * kKiB;

thread_local Request* request_being_answered = nullptr;

}  // namespace

Request& Request::current() { return *request_being_answered; }

// libfuse's own call takes a caller's buffer too, but does not say how large that must be.
int Request::receive() {
  try {
    if (!buffer_ && pipeline_ != nullptr) buffer_ = pipeline_->pooled_buffer();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pool cannot grow, so it is as if used up
  }
  if (!buffer_ && !own_memory_) own_memory_ = std::make_unique_for_overwrite<uint8_t[]>(kRequestSpace);
  uint8_t* const place = buffer_ ? buffer_->plain + kPlaceInBuffer : own_memory_.get();
  const ssize_t size = read(fuse_session_fd(session_), place, kRequestSpace);
  if (size < 0) {
    if (errno == ENOENT) return -EAGAIN;  // The request was withdrawn while it was being read.
    return errno == ENODEV ? 0 : -errno;
  }
  bytes_ = {place, static_cast<size_t>(size)};
  return bytes_.size() < sizeof(fuse_in_header) ? -EIO : static_cast<int>(size);
}

void Request::answer() {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no flags
  const fuse_buf received{.size = bytes_.size(), .mem = bytes_.data()};
  request_being_answered = this;
  fuse_session_process_buf(session_, &received);
  request_being_answered = nullptr;
}

uint32_t Request::opcode() const {
  fuse_in_header header{};
  std::memcpy(&header, bytes_.data(), sizeof(header));
  return header.opcode;
}

uint32_t Request::field_at(size_t offset) const {
  uint32_t value = 0;
  std::memcpy(&value, bytes_.data() + sizeof(fuse_in_header) + offset, sizeof(value));
  return value;
}

bool Request::is_large(fuse_opcode wanted) const {
  static_assert(offsetof(fuse_read_in, size) == offsetof(fuse_write_in, size));
  return opcode() == wanted && field_at(offsetof(fuse_read_in, size)) >= kLargeTransfer;
}

bool Request::must_clear_set_id() const {
  switch (opcode()) {
    case FUSE_WRITE:
      return (field_at(offsetof(fuse_write_in, write_flags)) & FUSE_WRITE_KILL_SUIDGID) != 0;
    case FUSE_OPEN:
      return (field_at(offsetof(fuse_open_in, open_flags)) & FUSE_OPEN_KILL_SUIDGID) != 0;
    case FUSE_SETATTR:
      return (field_at(offsetof(fuse_setattr_in, valid)) & FATTR_KILL_SUIDGID) != 0;
    default:
      return false;
  }
}

}  // namespace gpucryptfs
