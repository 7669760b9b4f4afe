#include "tools/bench/mount_bench_jobs.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "common/descriptor.hpp"
#include "common/error.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kCallSize = 1 * kMiB;
constexpr const char* kWhat = "the benchmark's file";

// Random bytes that cost nothing to produce while the clock runs. Each call's are a window into one buffer, a little
// further on than the last, so a block in the wrong place shows.
ByteView expected_block(uint64_t offset) {
  constexpr size_t kStep = 64;
  constexpr size_t kWindows = 4093;
  static const Bytes pool = [] {
    Bytes bytes(kCallSize + kWindows * kStep);
    std::ranges::generate(bytes, std::minstd_rand());
    return bytes;
  }();
  return ByteView(pool).subspan(offset / kCallSize % kWindows * kStep, kCallSize);
}

Descriptor open_large_file(const JobSite& site, int flags) {
  return Descriptor(check_os(open((site.directory / "large").c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR),
                             "cannot open the benchmark's file"));
}

uint64_t write_large_file(const JobSite& site) {
  Descriptor file = open_large_file(site, O_WRONLY | O_CREAT | O_EXCL);
  for (uint64_t offset = 0; offset < site.file_size; offset += kCallSize) {
    write_fully(file.get(), expected_block(offset), kWhat);
  }
  check_os(close(file.release()), "cannot close the benchmark's file");
  return site.file_size;
}

uint64_t read_large_file(const JobSite& site) {
  const Descriptor file = open_large_file(site, O_RDONLY);
  Bytes block(kCallSize);
  uint64_t offset = 0;
  while (read_fully(file.get(), block, kWhat) == kCallSize &&
         std::memcmp(block.data(), expected_block(offset).data(), kCallSize) == 0) {
    offset += kCallSize;
  }
  if (offset != site.file_size) throw Error("the benchmark read back other data than it wrote");
  return offset;
}

template <uint64_t (*Step)(const JobSite&)>
void untimed(const JobSite& site) {
  Step(site);
}

constexpr std::array kJobs{
    MountJob{.name = "write one large file", .timed = write_large_file, .verify = untimed<read_large_file>},
    MountJob{.name = "read one large file", .prepare = untimed<write_large_file>, .timed = read_large_file},
};

}  // namespace

std::span<const MountJob> mount_jobs() {
  expected_block(0);  // Made now, off the clock.
  return kJobs;
}

}  // namespace gpucryptfs
