// A file that takes its name only once it is complete.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "common/descriptor.hpp"

namespace gpucryptfs::enc {

// Where the filesystem allows, it has no name until then, so even SIGKILL leaves nothing. Elsewhere it has a hidden
// one, which errors and the usual signals remove. One at a time.
class PendingFile {
 public:
  // `path` is no symbolic link. `replaced` is the file there now, whose owner and permissions the new one takes.
  PendingFile(const std::string& path, const std::optional<struct stat>& replaced, std::string what);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  // Open for reading and writing.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] bool has_name() const { return has_name_; }

  void commit();

 private:
  [[nodiscard]] std::string link_to_file() const;
  void take_permissions() const;
  void remove_on_signals();

  const std::string path_;
  const std::optional<struct stat> replaced_;
  const std::string what_;
  const std::string hidden_path_;
  Descriptor file_;
  bool has_name_ = false;
};

// With its closing slash.
std::string directory_part(const std::string& path);

}  // namespace gpucryptfs::enc
