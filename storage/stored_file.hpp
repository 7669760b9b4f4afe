// The store's side of one file. Tests put a simulated disk behind this interface.
#pragma once

#include <sys/stat.h>

#include <ctime>
#include <functional>
#include <memory>
#include <optional>

#include "common/descriptor.hpp"
#include "storage/stored_offset.hpp"

namespace gpucryptfs {

struct StoreSpace {
  uint64_t free = UINT64_MAX;
  // What the file takes beyond its size.
  uint64_t taken_past_end = 0;
  // Writing a reserved page needs no further space, and nor does making a hole.
  bool keeps_reservations = false;
  // Overwriting a stored page needs no further space.
  bool writes_in_place = false;
  // This process has a limit on file sizes, and passing it raises a signal.
  bool limits_size = false;
};

// Thread-safe. Every failure throws.
class StoredFile {
 public:
  virtual ~StoredFile() = default;

  virtual StoredOffset size() = 0;
  // Returns less than was asked only at the end of the file.
  virtual size_t read(StoredOffset offset, MutableBytes output) = 0;
  virtual void write(StoredOffset offset, ByteView data) = 0;
  virtual void set_size(StoredOffset size) = 0;
  // Makes the range read as zeros, and frees its space where the store can.
  virtual void punch(StoredOffset offset, uint64_t length) = 0;
  // Sets space aside, keeping the size. Returns false where the store cannot.
  virtual bool reserve(StoredOffset offset, uint64_t length) = 0;
  virtual StoreSpace space() = 0;
  // The next byte that may be data, if any, and the next that is a hole or the end.
  virtual std::optional<StoredOffset> next_data(StoredOffset offset) = 0;
  virtual StoredOffset next_hole(StoredOffset offset) = 0;

  // Waits until no page of the range is on its way to the disk, where a write could tear it.
  virtual void wait_for_writeback(StoredOffset offset, uint64_t length) = 0;
  virtual void sync() = 0;

  virtual void set_modification_time(timespec time) = 0;
};

// A write that cannot tear a page which the disk is being sent.
inline void overwrite(StoredFile& store, StoredOffset offset, ByteView data) {
  store.wait_for_writeback(offset, data.size());
  store.write(offset, data);
}

// `file` is a regular file, open for reading, and for writing too if it is to be changed. It may be shared, so that
// the caller can still reach the attributes of a file that has lost its name.
std::unique_ptr<StoredFile> stored_file_on_disk(std::shared_ptr<const Descriptor> file);

// Runs `change` on a stored file and, even if that fails, puts back what a write changes: the time, and the setuid and
// setgid bits. It then syncs the file, but only where syncfs will not do.
void change_keeping_attributes(StoredFile& store, const Descriptor& file, const struct stat& before,
                               const std::function<void()>& change);

}  // namespace gpucryptfs
