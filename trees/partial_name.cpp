#include "trees/partial_name.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>

#include "common/digest.hpp"
#include "common/machine.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

using Origin = DirectoryLock::Origin;

// The prefix is followed by the hexadecimal of: origin | run | count | checksum. That makes 47 bytes, and in a vault a
// name of over 48 would need a side file.
constexpr std::string_view kPartialPrefix = "gpucryptfs-partial-";
constexpr size_t kRunAt = sizeof(Origin);
constexpr size_t kCountAt = kRunAt + sizeof(uint32_t);
constexpr size_t kChecksumAt = kCountAt + sizeof(uint32_t);
using PartialFields = std::array<uint8_t, kChecksumAt + 3>;

constexpr time_t kSecondsUntilLeftover = 24 * 60 * 60;

std::string name_with_checksum(PartialFields fields) {
  const Digest checksum = sha256({ByteView(fields).first(kChecksumAt)});
  std::copy_n(checksum.begin(), fields.size() - kChecksumAt, &fields[kChecksumAt]);
  return std::string(kPartialPrefix).append(to_hex(fields));
}

std::string next_partial_name(const Origin& origin) {
  static std::atomic<uint32_t> count = 0;
  PartialFields fields{};
  std::ranges::copy(origin, fields.begin());
  store_big_endian(&fields[kRunAt], this_run());
  store_big_endian<uint32_t>(&fields[kCountAt], count++);
  return name_with_checksum(fields);
}

std::optional<PartialFields> fields_in_name(std::string_view name) {
  if (!name.starts_with(kPartialPrefix)) return std::nullopt;
  const std::optional<Bytes> bytes = from_hex(name.substr(kPartialPrefix.size()));
  PartialFields fields{};
  if (!bytes || bytes->size() != fields.size()) return std::nullopt;
  std::ranges::copy(*bytes, fields.begin());
  return name_with_checksum(fields) == name ? std::optional(fields) : std::nullopt;
}

// All who use a local disk share a kernel, even from containers. A lock on any other directory may not be seen from
// another machine, or through another mount. The path tells mounts apart, and unlike their numbers outlasts a restart.
Origin origin_for(int directory) {
  Origin origin{};
  if (has_unique_numbers(directory)) return origin;
  std::error_code too_long;
  const std::string path = std::filesystem::read_symlink(path_through(directory), too_long);
  std::copy_n(sha256({bytes_of(machine_identity()), bytes_of(path)}).begin(), origin.size(), origin.begin());
  return origin;
}

// A run holds a lock on one byte of the directory, whose offset is the run's number.
struct flock lock_of_run(uint32_t run, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = run, .l_len = 1};
}

bool is_left_over(int directory, const std::string& name, const PartialFields& fields) {
  const std::optional<struct stat> status = status_at(directory, name);
  if (!status || !S_ISREG(status->st_mode)) return false;
  struct flock lock = lock_of_run(load_big_endian<uint32_t>(&fields[kRunAt]), F_WRLCK);
  if (fcntl(directory, F_OFD_GETLK, &lock) == 0) {
    if (lock.l_type != F_UNLCK) return false;
    if (std::ranges::equal(origin_for(directory), ByteView(fields).first(kRunAt))) return true;
  }
  return status->st_ctime < time(nullptr) - kSecondsUntilLeftover;
}

}  // namespace

uint32_t this_run() {
  static const auto run = kernel_random<std::array<uint8_t, sizeof(uint32_t)>>();
  return load_big_endian<uint32_t>(run.data());
}

std::optional<uint32_t> run_of_partial_name(std::string_view name) {
  const std::optional<PartialFields> fields = fields_in_name(name);
  return fields ? std::optional(load_big_endian<uint32_t>(&(*fields)[kRunAt])) : std::nullopt;
}

std::string partial_name() { return next_partial_name(kernel_random<Origin>()); }

bool is_partial_name(std::string_view name) { return fields_in_name(name).has_value(); }

DirectoryLock::DirectoryLock(DescriptorPtr path_fd) : directory_(std::move(path_fd)) {
  Descriptor opened = open_directory(directory_->get());
  struct flock lock = lock_of_run(this_run(), F_RDLCK);
  if (opened && fcntl(opened.get(), F_OFD_SETLK, &lock) == 0) {
    origin_ = origin_for(opened.get());
    directory_ = std::make_shared<const Descriptor>(std::move(opened));
  } else {
    origin_ = kernel_random<Origin>();  // So no other run takes the missing lock as a sign that this one has ended.
  }
}

std::string DirectoryLock::new_name() const { return next_partial_name(origin_); }

void clear_leftover_partial_files(int directory_fd) {
  const Descriptor directory = open_directory(directory_fd);
  if (!directory) return;  // It may still take new entries.
  std::vector<std::string> left;
  read_directory(directory.get(), [&](std::string_view name, uint64_t /*inode*/, mode_t /*type*/) {
    const std::optional<PartialFields> fields = fields_in_name(name);
    if (fields && is_left_over(directory.get(), std::string(name), *fields)) left.emplace_back(name);
  });
  for (const std::string& name : left) unlinkat(directory.get(), name.c_str(), 0);
}

}  // namespace gpucryptfs
