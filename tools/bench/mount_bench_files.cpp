#include "tools/bench/mount_bench_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <random>

#include "common/error.hpp"
#include "tools/bench/timing.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kWhat = "the benchmark's file";

}  // namespace

ByteView expected_bytes(uint64_t offset, size_t length) {
  constexpr size_t kStep = 64;
  constexpr size_t kWindows = 4093;
  static const Bytes pool = [] {
    Bytes bytes(kMiB + kWindows * kStep);
    std::ranges::generate(bytes, std::minstd_rand());
    return bytes;
  }();
  return ByteView(pool).subspan(offset / kMiB % kWindows * kStep + offset % kMiB, length);
}

Descriptor open_file(const FileSpec& spec, int flags) { return open_or_throw(spec.path, flags, kWhat); }

void check_data(bool is_right) {
  if (!is_right) throw Error("the data that the benchmark read back differs from what it wrote");
}

uint64_t write_file(const FileSpec& spec, size_t call_size, Sync sync) {
  Descriptor file = open_file(spec, O_WRONLY | O_CREAT | O_EXCL);
  for (uint64_t offset = 0; offset < spec.size; offset += call_size) {
    write_fully(file.get(), expected_bytes(spec.first + offset, std::min(call_size, spec.size - offset)), kWhat);
  }
  if (sync == Sync::yes) check_os(fsync(file.get()), "cannot sync the benchmark's file");
  check_os(close(file.release()), "cannot close the benchmark's file");
  return spec.size;
}

void read_block(const Descriptor& file, const FileSpec& spec, uint64_t offset, MutableBytes block, Compare compare) {
  constexpr size_t kLine = 64;
  check_data(read_fully_at(file.get(), offset, block, kWhat) == block.size());
  const ByteView expected = expected_bytes(spec.first + offset, block.size());
  if (compare == Compare::all) return check_data(std::memcmp(block.data(), expected.data(), block.size()) == 0);
  for (size_t page = 0; page < block.size() / kSmallCall; ++page) {
    const size_t start = page * kSmallCall + page * kLine % kSmallCall;
    check_data(std::memcmp(&block[start], &expected[start], kLine) == 0);
  }
}

uint64_t read_file(const FileSpec& spec, Compare compare) {
  const Descriptor file = open_file(spec, O_RDONLY);
  Bytes block(std::min(spec.size, kLargeCall));
  for (uint64_t offset = 0; offset < spec.size; offset += block.size()) read_block(file, spec, offset, block, compare);
  check_data(read_fully_at(file.get(), spec.size, block, kWhat) == 0);
  return spec.size;
}

uint64_t scattered_offset(uint64_t index, uint64_t file_size) {
  constexpr uint64_t kStride = 2654435761;  // A prime.
  return index * kStride % (file_size / kSmallCall) * kSmallCall;
}

uint64_t as_team(size_t size, const std::function<uint64_t(size_t member)>& work) {
  std::atomic<uint64_t> total = 0;
  on_threads(size, size, [&](size_t member) { total += work(member); });
  return total;
}

void remove_entries(const std::filesystem::path& directory) {
  for (const auto& entry : std::filesystem::directory_iterator(directory)) std::filesystem::remove_all(entry);
}

}  // namespace gpucryptfs
