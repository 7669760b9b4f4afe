#pragma once

#include <cstdlib>
#include <filesystem>

#include "common/error.hpp"
#include "common/text.hpp"
#include "tools/bench/caretaker.hpp"

namespace gpucryptfs {

// A new directory in `parent`, removed with all that it holds, by the caretaker if this process is ended first.
class ScratchDirectory {
 public:
  explicit ScratchDirectory(const std::filesystem::path& parent) : path_(make_in(parent)) {}
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string operator/(const char* name) const { return path_ / name; }

 private:
  static std::filesystem::path make_in(const std::filesystem::path& parent) {
    std::string name = std::filesystem::absolute(parent) / "gpucryptfs-bench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw os_error("cannot make a directory in " + quote(parent.native()));
    return std::filesystem::canonical(name);
  }

  std::filesystem::path path_;
  CaretakerNote note_{path_};
};

}  // namespace gpucryptfs
