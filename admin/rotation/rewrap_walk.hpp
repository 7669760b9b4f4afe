// Finds every stored file below a directory, and has its header rewrapped. It goes by stored names, so that it also
// reaches files whose names are lost.
#pragma once

#include <map>

#include "admin/rotation/header_batch.hpp"

namespace gpucryptfs {

class RewrapWalk {
 public:
  RewrapWalk(const Engine& engine, int vault_directory, const KeySet& tree_keys, TreeReport& report);

  // Rewraps the headers below the directory `name` in `parent`, if there is one. The caller keeps all other writers
  // away from it.
  void rewrap_below(int parent, const std::string& name, std::string stored_path, const RewrapScope& scope);
  // Waits until every header that was seen is on the disk, even one that an earlier run wrote.
  void sync() const;

 private:
  using DirectoryPtr = std::shared_ptr<const SearchedDirectory>;
  struct Pass;

  void visit(Pass& pass, const DirectoryPtr& parent, Descriptor inode, const std::string& name);
  void visit_entry(Pass& pass, const DirectoryPtr& directory, std::string name, mode_t type);
  void watch_filesystem_of(const Descriptor& listing);
  void post_batch(Pass& pass);

  const Engine& engine_;
  RewrapContext context_;
  std::map<dev_t, Descriptor> filesystems_;
};

}  // namespace gpucryptfs
