// A benchmark that is interrupted, or killed for memory, would leave mounts and gigabytes of files behind. So it runs
// in a child process, and the parent tidies up after it.
#pragma once

#include <sys/types.h>

#include <filesystem>

namespace gpucryptfs {

// Forks, so call it before any thread or CUDA starts. Only the child returns. The parent passes stop signals on, ends
// the programs and removes the directories that the child leaves, and then ends as the child did.
void continue_under_caretaker();

// While one lives, the caretaker knows of its directory. They must end in the reverse order of their making.
class CaretakerNote {
 public:
  explicit CaretakerNote(const std::filesystem::path& directory);
  CaretakerNote(const CaretakerNote&) = delete;
  CaretakerNote& operator=(const CaretakerNote&) = delete;
  ~CaretakerNote();

 private:
  off_t start_;
};

}  // namespace gpucryptfs
