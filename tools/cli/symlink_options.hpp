// The options of import and backup that say what becomes of the symlinks inside a source.
#pragma once

#include "common/error.hpp"
#include "tools/cli/command.hpp"
#include "trees/host/host_tree.hpp"

namespace gpucryptfs {

class SymlinkOptions {
 public:
  explicit SymlinkOptions(Arguments& arguments) {
    arguments.flag("-L,--follow-symlinks", follow_, "Store what symlinks lead to, in place of the links");
    arguments.flag("--keep-symlinks", keep_, "Store symlinks as links, even if most of a source lies behind them");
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
