// A file at a path that the user gave. It takes its name only once it is complete and on the disk.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "common/pending_file.hpp"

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
class OutputFile : private PendingFile {
 public:
  // `replaced` is the file at `path` now, whose owner and permissions the new one takes. It is no symbolic link.
  OutputFile(const std::string& path, const std::optional<struct stat>& replaced, Readers readers, std::string what);
  ~OutputFile();

  using PendingFile::append;
  using PendingFile::descriptor;
  [[nodiscard]] bool has_name() const { return !temporary_name_.empty(); }

  // If there was nothing to replace, this fails rather than replace a file that has appeared since.
  void commit();

 private:
  void create_with_name(mode_t mode);
  void take_permissions() const;
  // Returns false if the name is taken.
  [[nodiscard]] bool link_as(const std::string& path) const;
  void sync_name() const;
  void remove_on_signals();

  const std::string path_;
  const std::optional<struct stat> replaced_;
  std::string hidden_path_;
};

// Makes a file that only its owner can read, as for a key. Never replaces one, and leaves none if it fails.
void write_private_file(const std::string& path, ByteView contents);

// With its closing slash.
std::string directory_part(const std::string& path);

}  // namespace gpucryptfs
