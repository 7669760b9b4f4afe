#include "trees/host/host_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <thread>

#include "common/error.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

auto marks_of_change(const struct stat& status) {
  return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                    status.st_ctim.tv_nsec);
}

// Most kernels give all changes in one tick of their clock the same time, so one in the present tick would hide
// another.
void wait_for_next_tick(const timespec& changed) {
  constexpr std::chrono::milliseconds kLongestTick(10);
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  if (changed.tv_sec < now.tv_sec || changed.tv_sec > now.tv_sec + 1) return;
  const auto ahead =
      std::chrono::seconds(changed.tv_sec - now.tv_sec) + std::chrono::nanoseconds(changed.tv_nsec - now.tv_nsec);
  if (ahead.count() >= 0 && ahead < kLongestTick) std::this_thread::sleep_for(kLongestTick);
}

}  // namespace

HostFile::HostFile(int held, const struct stat& its_status) : status(its_status) {
  if (!S_ISREG(status.st_mode)) throw os_error("cannot open it", EINVAL);
  file_ = Descriptor(check_os(reopen(held, O_RDONLY | O_NOATIME).release(), "cannot open it"));
}

void HostFile::stream(uint64_t offset, uint64_t length, const PieceSink& sink) {
  Bytes buffer(std::clamp<uint64_t>(std::min(length, size() + 1), 4 * kKiB, kMiB));
  while (length > 0) {
    const MutableBytes room = MutableBytes(buffer).first(std::min(buffer.size(), length));
    const size_t count = read_fully_at(get(), offset, room, "it");
    if (count > 0) sink(std::array<ByteView, 1>{room.first(count)});
    if (count < room.size()) return;
    offset += count;
    length -= count;
  }
}

// Where the filesystem cannot tell, all is data.
std::optional<uint64_t> HostFile::next_data(uint64_t offset) {
  if (!may_have_holes()) return offset;
  const off_t data = lseek(get(), static_cast<off_t>(offset), SEEK_DATA);
  if (data < 0) return errno == ENXIO ? std::nullopt : std::optional(offset);
  return data < status.st_size ? std::optional<uint64_t>(data) : std::nullopt;
}

std::optional<uint64_t> HostFile::next_hole(uint64_t offset) {
  const off_t hole = may_have_holes() ? lseek(get(), static_cast<off_t>(offset), SEEK_HOLE) : -1;
  return hole < 0 ? std::nullopt : std::optional<uint64_t>(hole);
}

// A store through a shared mapping moves the file's times only if its page is clean, so the pages are written back.
// Filesystems in memory never write back.
bool expose_mapped_changes(int file) {
  struct statfs filesystem{};
  if (fstatfs(file, &filesystem) < 0) return false;
  switch (static_cast<uint32_t>(filesystem.f_type)) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case HUGETLBFS_MAGIC:
      return false;
    case OVERLAYFS_SUPER_MAGIC:  // The pages are those of the file below, which only this call reaches.
      return fdatasync(file) == 0;
    default:
      return sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) == 0;
  }
}

bool read_until_unchanged(int file, struct stat& status, const std::function<void()>& read) {
  for (const int pause : {0, 50, 250}) {
    if (pause > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(pause));
      status = status_of(file);
    }
    wait_for_next_tick(status.st_ctim);
    const auto before = marks_of_change(status);
    read();
    if (marks_of_change(status_of(file)) == before) return true;
  }
  return false;
}

}  // namespace gpucryptfs
