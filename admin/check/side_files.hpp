// Accounts for what a vault holds beside its entries: side files, whose entries may be gone, and strays.
#pragma once

#include <set>

#include "vault/live/live_tree.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// Only the thread that walks the tree may use it.
class SideFiles {
 public:
  SideFiles(Vault& vault, TreeReport& report) : vault_(vault), report_(report) {}

  void note_strays(const WalkedEntry& directory, const std::vector<std::string>& stored_names);
  void note_symlink(int symlink);
  // A symlink is damaged, so any target may be the one that it has lost.
  void keep_targets() { keeps_targets_ = true; }

  // Comes after the walk. A writer removes the orphans, unless an entry that was not reached may need one.
  void collect_orphans(bool all_entries_were_reached);

 private:
  struct Orphans {
    NodePtr directory;
    std::vector<std::string> names;
  };

  void dispose(int directory, const std::string& stored_path, const std::vector<std::string>& names, bool remove);

  Vault& vault_;
  TreeReport& report_;
  std::vector<Orphans> orphans_;
  std::set<std::string> targets_in_use_;
  bool keeps_targets_ = false;
};

}  // namespace gpucryptfs
