// A benchmark that is interrupted, or killed for memory, would leave mounts and gigabytes of files behind. So it runs
// in a child process, and the parent tidies up after it.
#pragma once

#include <sys/types.h>

#include <filesystem>

namespace gpucryptfs {

// Forks, so call it before any thread or CUDA starts. Only the child returns. The parent passes stop signals on, ends
// the programs and removes the directories that the child leaves, and then ends as the child did.
void continue_under_caretaker();

// Logs a warning if it fails.
void remove_tree(const std::filesystem::path& top);

// A new directory in `parent`. It is removed with all that it holds, by the caretaker if this process is ended first.
// Several must end in the reverse order of their making.
class ScratchDirectory {
 public:
  explicit ScratchDirectory(const std::filesystem::path& parent);
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
  off_t start_in_list_;
};

}  // namespace gpucryptfs
