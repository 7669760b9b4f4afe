// The options of import and backup that say what becomes of the symlinks inside a source.
#pragma once

#include "common/error.hpp"
#include "tools/cli/command.hpp"
#include "trees/host/host_tree.hpp"

namespace gpucryptfs {

class SymlinkOptions {
 public:
  explicit SymlinkOptions(Arguments& arguments) {
    arguments.flag("-L,--follow-symlinks", follow_,
                   "Store the files and directories that symlinks point to, instead of the symlinks");
    arguments.flag("--keep-symlinks", keep_,
                   "Store symlinks as symlinks even if a source is mostly symlinks that point outside it, which is "
                   "otherwise an error");
  }

  [[nodiscard]] SymlinkRule rule() const {
    if (follow_ && keep_) throw usage_error("give only one of --follow-symlinks and --keep-symlinks");
    return follow_ ? SymlinkRule::follow : keep_ ? SymlinkRule::keep : SymlinkRule::usual;
  }

 private:
  bool follow_ = false;
  bool keep_ = false;
};

}  // namespace gpucryptfs
