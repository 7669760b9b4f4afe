#include "common/descriptor.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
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

Descriptor open_or_throw(const std::string& path, int flags, std::string_view what) {
  Descriptor file(open(path.c_str(), flags | O_NOCTTY | O_CLOEXEC, 0600));
  if (const int error_number = errno; !file) throw os_error("cannot open " + std::string(what), error_number);
  return file;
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

std::string path_through(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

size_t descriptor_share(size_t parts) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<size_t>(limit.rlim_cur / parts, 1);
}

void reserve_descriptor_table() {
  constexpr int kRoom = 4096;
  const Descriptor highest(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, std::min(kRoom, getdtablesize()) - 1));
}

void sync_if_possible(int descriptor, std::string_view action) {
  if (fsync(descriptor) < 0 && errno != EINVAL && errno != ENOTSUP) throw os_error(action);
}

namespace {

// Stops once `visit` returns true.
void visit_entries(int directory, std::string_view action, const auto& visit) {
  alignas(dirent64) std::array<char, 32 * kKiB> buffer;
  while (const ssize_t size = check_os(getdents64(directory, buffer.data(), buffer.size()), action)) {
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + offset);
      const std::string_view name = entry->d_name;
      if (name != "." && name != ".." && visit(name, *entry)) return;
      offset += entry->d_reclen;
    }
  }
}

}  // namespace

void read_directory(int directory, const std::function<void(std::string_view name, uint64_t inode, mode_t type)>& visit,
                    std::string_view action) {
  visit_entries(directory, action, [&](std::string_view name, const dirent64& entry) {
    visit(name, entry.d_ino, DTTOIF(entry.d_type));
    return false;
  });
}

void find_in_directory(int directory, const std::function<bool(std::string_view name)>& is_found) {
  visit_entries(directory, "cannot list a directory",
                [&](std::string_view name, const dirent64& /*entry*/) { return is_found(name); });
}

std::vector<std::string> list_directory(int directory, std::string_view what) {
  const std::string action = "cannot list " + std::string(what);
  // A descriptor of its own has a position of its own, so threads can list side by side.
  const Descriptor listing(check_os(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
  std::vector<std::string> names;
  read_directory(listing.get(), [&](std::string_view name, auto... /*rest*/) { names.emplace_back(name); }, action);
  return names;
}

}  // namespace gpucryptfs
