// Reading a file of the host, which other programs may be changing.
#pragma once

#include <sys/stat.h>

#include "common/descriptor.hpp"
#include "trees/plain_file.hpp"

namespace gpucryptfs {

// Leaves the access time alone where the system allows that. A file with no holes is read to the end that it turns out
// to have, since some filesystems show no true size.
class HostFile final : public PlainFile {
 public:
  // `held` is a path descriptor.
  HostFile(int held, const struct stat& its_status);

  [[nodiscard]] int get() const { return file_.get(); }
  [[nodiscard]] bool may_have_holes() const { return status.st_blocks * S_BLKSIZE < status.st_size; }

  [[nodiscard]] uint64_t size() const override { return status.st_size; }
  void stream(uint64_t offset, uint64_t length, const PieceSink& sink) override;
  std::optional<uint64_t> next_data(uint64_t offset) override;
  std::optional<uint64_t> next_hole(uint64_t offset) override;

  struct stat status;

 private:
  Descriptor file_;
};

// Makes the next change through a shared mapping move the open file's times. Returns false where that cannot be done.
bool expose_mapped_changes(int file);
// Calls `read`, and a few times more while the file changes under it. `status` comes in as the file's, and is brought
// up to date before each further call, which must start afresh. Returns whether the last call read an unchanged file.
bool read_until_unchanged(int file, struct stat& status, const std::function<void()>& read);

}  // namespace gpucryptfs
