#include "tools/enc/input.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs::enc {
namespace {

// Files in /proc and /sys claim a size of up to a page, whatever they hold.
constexpr off_t kLargestDoubtfulSize = 64 * kKiB;
constexpr int kPauseMilliseconds = 50;

}  // namespace

Input::Input(const std::string& path, bool base64) : name_(path == "-" ? "standard input" : quote(path)) {
  const std::string action = "cannot read " + name_;
  file_ = Descriptor(check_os(
      path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_RDONLY | O_NOCTTY | O_CLOEXEC),
      action));
  check_os(fstat(file_.get(), &status_), action);
  if (S_ISDIR(status_.st_mode)) throw os_error(action, EISDIR);
  widen_pipe(file_.get());

  const bool has_size = S_ISREG(status_.st_mode) && (status_.st_blocks > 0 || status_.st_size > kLargestDoubtfulSize);
  if (base64) {
    decoder_.emplace(name_);
  } else if (has_size || S_ISBLK(status_.st_mode)) {
    const off_t position = lseek(file_.get(), 0, SEEK_CUR);
    const off_t end = lseek(file_.get(), 0, SEEK_END);
    if (position < 0 || end < 0) return;
    check_os(lseek(file_.get(), position, SEEK_SET), action);
    position_ = position;
    size_ = std::max<off_t>(end - position, 0);
  }
}

std::optional<uint64_t> Input::expected_size() const {
  if (decoder_ && S_ISREG(status_.st_mode)) return status_.st_size / 65 * 48;
  return size_;
}

size_t Input::read(MutableBytes output) {
  size_t done = 0;
  while (done < output.size()) {
    const std::optional<size_t> count = read_some(output.subspan(done));
    if (count == 0) break;
    done += count.value_or(0);
  }
  return done;
}

std::optional<size_t> Input::read_some(MutableBytes output) {
  while (true) {
    pollfd wanted{.fd = file_.get(), .events = POLLIN, .revents = 0};
    if (poll(&wanted, 1, kPauseMilliseconds) == 0) return std::nullopt;
    const ssize_t count = ::read(file_.get(), output.data(), output.size());
    if (count < 0) {
      const int error_number = errno;
      if (error_number == EINTR || error_number == EAGAIN) continue;
      throw os_error("cannot read " + name_, error_number);
    }
    position_ += count;
    if (size_) *size_ -= std::min<uint64_t>(*size_, count);
    if (!decoder_) return count;
    if (count == 0) {
      decoder_->finish();
      return 0;
    }
    if (const size_t decoded = decoder_->decode(output.first(count))) return decoded;
  }
}

void Input::read_at(uint64_t offset, MutableBytes output) const {
  if (read_fully_at(file_.get(), position_ + offset, output, name_) < output.size()) {
    throw Error(name_ + " shrank while it was read; try again once nothing is writing to it");
  }
}

void Input::skip_rest() {
  if (size_) lseek(file_.get(), static_cast<off_t>(position_ + *size_), SEEK_SET);
}

void widen_pipe(int descriptor) {
  constexpr int kWidth = kMiB;
  const int width = fcntl(descriptor, F_GETPIPE_SZ);
  if (width > 0 && width < kWidth) fcntl(descriptor, F_SETPIPE_SZ, kWidth);
}

}  // namespace gpucryptfs::enc
