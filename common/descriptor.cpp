#include "common/descriptor.hpp"

#include <unistd.h>

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

// Calls `transfer(done)` until `size` bytes have moved or it moves none.
template <typename Transfer>
size_t repeat(size_t size, const char* verb, std::string_view what, Transfer transfer) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = transfer(done);
    if (count == 0) break;
    if (count > 0) {
      done += count;
    } else if (const int error_number = errno; error_number != EINTR) {
      throw os_error(std::string("cannot ") + verb + " " + std::string(what), error_number);
    }
  }
  return done;
}

template <typename Transfer>
void repeat_writing(size_t size, std::string_view what, Transfer transfer) {
  if (repeat(size, "write", what, transfer) < size) throw os_error("cannot write " + std::string(what), EIO);
}

}  // namespace

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor previous(std::exchange(number_, other.release()));
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const int error_number = errno;  // The caller may be about to report an earlier call.
  close(number_);
  errno = error_number;
}

size_t read_fully(int descriptor, MutableBytes output, std::string_view what) {
  return repeat(output.size(), "read", what,
                [&](size_t done) { return read(descriptor, output.data() + done, output.size() - done); });
}

size_t read_fully_at(int descriptor, uint64_t offset, MutableBytes output, std::string_view what) {
  return repeat(output.size(), "read", what, [&](size_t done) {
    return pread(descriptor, output.data() + done, output.size() - done, static_cast<off_t>(offset + done));
  });
}

void write_fully(int descriptor, ByteView data, std::string_view what) {
  repeat_writing(data.size(), what,
                 [&](size_t done) { return write(descriptor, data.data() + done, data.size() - done); });
}

void write_fully_at(int descriptor, uint64_t offset, ByteView data, std::string_view what) {
  repeat_writing(data.size(), what, [&](size_t done) {
    return pwrite(descriptor, data.data() + done, data.size() - done, static_cast<off_t>(offset + done));
  });
}

}  // namespace gpucryptfs
