// A file that takes its name only once it is complete and on the disk.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// Who can read a new file.
enum class Readers : uint8_t {
  usual,       // As the umask or the directory's default ACL says.
  not_by_acl,  // As the umask says, but only its owner in a directory with a default ACL.
  owner,
};

// Where the filesystem allows, it has no name until then, so even SIGKILL leaves nothing. Elsewhere it has a hidden
// one, which errors and the usual signals remove, or else the next writer of the same path. One at a time, and not for
// the C library, since it handles signals.
class PendingFile {
 public:
  // `replaced` is the file at `path` now, whose owner and permissions the new one takes. It is no symbolic link.
  PendingFile(const std::string& path, const std::optional<struct stat>& replaced, Readers readers, std::string what);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  // Open for reading and writing.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] bool has_name() const { return has_name_; }

  // If there was nothing to replace, this fails rather than replace a file that has appeared since.
  void commit();

 private:
  void create_with_name(mode_t mode);
  void take_permissions() const;
  [[nodiscard]] bool link_as(const std::string& path) const;
  [[nodiscard]] bool take_free_name() const;
  void sync_name(std::string_view action) const;
  void remove_on_signals();

  const std::string path_;
  const std::optional<struct stat> replaced_;
  const std::string what_;
  std::string hidden_path_;
  Descriptor file_;
  bool has_name_ = false;
};

// With its closing slash.
std::string directory_part(const std::string& path);

}  // namespace gpucryptfs
