// The connection to the kernel, from mounting to unmounting.
#pragma once

#include "daemon/fuse/filesystem.hpp"
#include "daemon/process/mount_point.hpp"

namespace gpucryptfs {

// One to a process, since it takes over SIGTERM, SIGINT and SIGHUP.
class Session {
 public:
  // Returns with the mount usable: its requests wait for `serve`. Both paths are resolved ones.
  Session(Filesystem& fs, const std::filesystem::path& vault, const std::filesystem::path& mount_point);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  // Unmounts if need be. Those signals are ignored from then on, so that none cuts short the closing of the vault.
  ~Session();

  // Answers requests until the last mount of this filesystem is gone, or one of those signals arrives.
  void serve();

  // These are thread-safe.
  [[nodiscard]] bool connected() const;
  // False after a lazy unmount, when the path may lead to something else.
  [[nodiscard]] bool on_mount_point() const;
  [[nodiscard]] const std::filesystem::path& mount_point() const { return entry_.mount_point; }

 private:
  void mount();
  void answer_first_request();
  // Has the kernel send what programs have changed in shared mappings, before a mount ends while it is in use. Other
  // threads must be answering requests. Throws if some of it could not be written.
  void save_mappings() const;

  Filesystem& fs_;
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  VaultMount entry_;
};

}  // namespace gpucryptfs
