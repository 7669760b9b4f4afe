// The rules for a source of import or backup, by which status 0 means that its data is in.
#pragma once

#include <atomic>
#include <filesystem>

#include "trees/report.hpp"

namespace gpucryptfs {

// For the symlinks inside a source.
enum class SymlinkRule : uint8_t {
  usual,   // They are stored as symlinks, but a source that is mostly symlinks leading out of it fails.
  keep,    // They are stored as symlinks.
  follow,  // What they lead to is stored.
};

// Thread-safe.
class HostSource {
 public:
  struct Jump;
  // An entry, as it is to be stored.
  struct Found {
    struct stat status{};
    size_t depth = 0;
    bool is_followed = false;               // The name is a symlink's, and `status` is of what that leads to.
    bool leads_out = false;                 // A symlink that counts in `judge_symlinks`.
    std::shared_ptr<const Jump> last_jump;  // The last symlink to a directory that was followed on the way here.
  };

  // Follows `typed` if it is a symlink, and throws unless that gives a file or a directory. `verb` is as "import", and
  // the advice ends the refusal of a pipe, a socket or a device.
  HostSource(const std::filesystem::path& typed, SymlinkRule rule, std::string_view verb, std::string_view advice);

  // An O_PATH descriptor.
  [[nodiscard]] int pinned() const { return pinned_.get(); }
  [[nodiscard]] const Found& top() const { return top_; }
  [[nodiscard]] const std::string& typed() const { return typed_; }
  // As it was typed, unless that is "." or "..". Empty for the root directory.
  [[nodiscard]] const std::string& last_name() const { return last_name_; }

  // Call it once for each name in `directory`, which was found as `parent`. Returns nothing if the entry has vanished.
  // That and a loop of symlinks are reported under `path`.
  std::optional<Found> look(int directory, const Found& parent, const std::string& name,
                            const std::function<std::string()>& path, TreeReport& report);
  // Comes after the walk, and reports the symlinks that lead out. Returns false if the source fails for them.
  bool judge_symlinks(const std::string& path, TreeReport& report) const;

 private:
  void follow(int directory, const std::string& name, Found& link, const std::function<std::string()>& path,
              TreeReport& report) const;
  void count_if_leading_out(int directory, const std::string& name, Found& link);

  const std::string typed_;
  const SymlinkRule rule_;
  Descriptor pinned_;
  Found top_;
  std::string last_name_;
  std::filesystem::path real_path_;  // Of a directory.
  std::atomic<uint64_t> regular_files_ = 0;
  std::atomic<uint64_t> links_out_ = 0;
  std::atomic<uint64_t> relative_links_out_ = 0;
};

// An O_PATH descriptor of what was found under this name. Empty if it has vanished since.
Descriptor pin_found(int directory, const std::string& name, bool is_followed);
// Sorted. Nothing if the directory has vanished.
std::optional<std::vector<std::string>> list_found(int pinned);
void note_vanished(std::string path, TreeReport& report);

// Makes the next change through a shared mapping move the open file's times. Returns false where that cannot be done.
bool expose_mapped_changes(int file);
// Calls `read`, and a few times more while the file changes under it. Each call must start afresh, and finds the file's
// present status in `status`. Returns whether the last call read a file that did not change.
bool read_until_unchanged(int file, struct stat& status, const std::function<void()>& read);

}  // namespace gpucryptfs
