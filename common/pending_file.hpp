// The one way to write a file under a temporary name, and to rename it once it is whole.
#pragma once

#include <sys/types.h>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// It is removed unless it has been renamed. It stays open during the rename, because a caching mount uploads a file
// once it is closed, and rclone can lose a file that is renamed during its upload.
class PendingFile {
 public:
  // `directory` must stay open. `what` names the file in errors.
  PendingFile(int directory, const std::string& temporary_name, mode_t mode, std::string what);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() { close_and_remove(); }

  // Open for reading and writing.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  void append(ByteView data) const { write_fully(file_.get(), data, what_); }
  void sync() const;
  // Replaces a file that has the name. The name is on the disk only once `directory` has been synced.
  void rename(int directory, const std::string& name);
  // Within its directory. Returns false, and changes nothing, if the name is taken.
  bool rename_if_free(const std::string& name);
  // A network filesystem may tell of a failed write only now.
  void close();

 protected:
  PendingFile(int directory, std::string what) : directory_(directory), what_(std::move(what)) {}
  // Sets errno if it fails.
  bool create(const std::string& temporary_name, mode_t mode);
  void close_and_remove();

  const int directory_;
  const std::string what_;
  const std::string action_ = "cannot write " + what_;
  Descriptor file_;
  std::string temporary_name_;  // Empty while it has none.
};

}  // namespace gpucryptfs
