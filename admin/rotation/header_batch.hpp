// Rewrapping the headers of one batch of stored files, in place.
#pragma once

#include <mutex>

#include "keywrap/rewrap.hpp"
#include "storage/host_directory.hpp"
#include "trees/report.hpp"
#include "trees/walk_path.hpp"
#include "vault/walk/rotation_journal.hpp"

namespace gpucryptfs {

// What all batches share.
struct RewrapContext {
  int vault_directory;
  const KeySet& tree_keys;  // For the journal.
  TreeReport& report;
  // By inode number, so that two names of one file are never rewritten at the same time.
  std::array<std::mutex, 251> inode_locks{};
};

// The stored files below one directory.
struct RewrapScope {
  // A file belongs to the first key set under which its header's MAC is valid.
  std::vector<RewrappingKeySet*> key_sets;
  // Whether a file of this name is damaged if no MAC is valid. Otherwise it is a stray.
  std::function<bool(std::string_view name)> is_ours;
  // An entry of the top directory that is left out.
  std::string skipped;
};

// A stored directory that can be listed and searched for as long as this lives, whatever its mode.
class SearchedDirectory {
 public:
  // With no parent, the name is the whole stored path.
  SearchedDirectory(const RewrapContext& context, std::shared_ptr<const SearchedDirectory> parent, Descriptor inode,
                    const std::string& name);

  [[nodiscard]] DescriptorPtr descriptor() const;
  [[nodiscard]] const WalkPath& stored_path() const { return stored_path_; }
  [[nodiscard]] std::string path_of(std::string_view name) const { return join_path(stored_path_.text(), name); }

 private:
  const std::shared_ptr<const SearchedDirectory>
      parent_;  // After a crash, the journal must be able to reach this directory.
  const HostDirectoryPtr place_;
  const WalkPath stored_path_;
  DescriptorPtr permitted_through_;
  std::optional<RotationJournal> journal_;
  std::optional<TemporaryPermission> permission_;
};

struct FilePlace {
  std::shared_ptr<const SearchedDirectory> directory;
  std::string name;
};

// Counts each file that it rewrites, and reports those that it cannot. It syncs a file only if syncfs cannot.
void rewrap_headers(RewrapContext& context, const RewrapScope& scope, std::span<const FilePlace> files);

}  // namespace gpucryptfs
