#include "vault/contents/reserve.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "storage/store_calls.hpp"
#include "storage/stored_file.hpp"

namespace gpucryptfs {
namespace {

// Null if it cannot be changed, or is not the empty file that it should be.
std::unique_ptr<StoredFile> open_reserve(const Descriptor& path_fd) {
  // Other stores would not keep the space for us, and some upload whatever is opened for writing.
  if (!path_fd || status_of(path_fd.get()).st_size > 0 ||
      !stored_file_on_disk(std::make_shared<Descriptor>(reopen(path_fd.get(), O_PATH)))->space().keeps_reservations) {
    return nullptr;
  }
  Descriptor opened = open_regular(path_fd.get(), O_RDWR);
  return opened ? stored_file_on_disk(std::make_shared<Descriptor>(std::move(opened))) : nullptr;
}

}  // namespace

void make_marker_reserve(int vault_directory) {
  const Descriptor made(openat(vault_directory, kReserveFile, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  fill_reserve(vault_directory);
}

uint64_t fill_reserve(int vault_directory) {
  // A call that fails may keep nothing.
  constexpr uint64_t kStep = 16 * kKiB;
  uint64_t held = 0;
  std::ignore = thrown_by([&] {
    const Descriptor path_fd = open_path_at(vault_directory, kReserveFile);
    if (!path_fd) return;
    held = status_of(path_fd.get()).st_blocks * S_BLKSIZE / kStep * kStep;
    const std::unique_ptr<StoredFile> reserve = held < kReserveSpace ? open_reserve(path_fd) : nullptr;
    while (reserve && held < kReserveSpace && reserve->reserve(StoredOffset(held), kStep)) held += kStep;
  });
  return held;
}

void give_up_reserved_space(int vault_directory) {
  if (const std::unique_ptr<StoredFile> reserve = open_reserve(open_path_at(vault_directory, kReserveFile)))
    reserve->set_size(StoredOffset(0));
}

}  // namespace gpucryptfs
