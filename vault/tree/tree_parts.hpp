// What the files that implement Tree share. node.hpp gives the order of the locks.
#pragma once

#include "common/error.hpp"
#include "common/mutex.hpp"
#include "vault/tree/directory_cache.hpp"
#include "vault/tree/inode_numbers.hpp"
#include "vault/tree/node_table.hpp"
#include "vault/tree/unsynced_names.hpp"
#include "vault/tree/unsynced_nodes.hpp"

namespace gpucryptfs {

// "cannot <verb> '<name>': <the system's words>"
Error entry_error(std::string_view verb, std::string_view name, int error_number = errno);
// Throws unless a directory can hold an entry of this name.
void check_name(std::string_view name);
// The path for messages. It has only the last names of a very deep one, so it costs little at any depth.
std::string label_of(const NodePtr& node);

// A directory that has been scanned, and its descriptor.
struct Entered {
  NodePtr node;
  DescriptorPtr descriptor;

  Directory* operator->() const { return node->directory.get(); }
  [[nodiscard]] int get() const { return descriptor->get(); }
};

struct Tree::Parts {
  Parts(Contents& file_contents, const Key256& name_key, Descriptor root_directory, Descriptor its_vault_directory,
        const TreeOptions& options);

  void check_writable() const;

  // lookup.cpp. The descriptor is null if the directory is gone, and `enter_to_change` then throws.
  Entered reach(const NodePtr& directory);
  Entered enter(const NodePtr& directory);
  Entered enter_to_change(const NodePtr& directory, std::string_view name);
  Descriptor open_for_listing(const Entered& directory) const;
  std::optional<Entry> find(const Entered& directory, const std::string& name);
  bool is_same_inode_as(const NodePtr& node, int path_fd);
  void disown(const Entered& directory, const std::string& name) REQUIRES_SHARED(directory->entries);
  DirectoryContents scan(const Entered& directory) const REQUIRES(directory->entries);
  NameSlot slot_for(const Entered& directory, std::string_view name) const REQUIRES(directory->entries);
  NameSlot slot_to_vacate(const Entered& directory, std::string_view name) const REQUIRES(directory->entries);

  // creation.cpp. `make` creates the entry under its stored name, or throws. `store_name` comes first if the name needs
  // a new side file.
  void fill_slot_with(const Entered& directory, std::string_view name, const NameSlot& slot,
                      const std::function<void()>& store_name, const std::function<void()>& make)
      REQUIRES(directory->entries);
  // `node` is null unless the entry is another name of it.
  void fill_slot(const Entered& directory, std::string_view name, const NameSlot& slot, const NodePtr& node,
                 const std::function<void()>& make) REQUIRES(directory->entries);
  void sync_name(const UnsyncedNames::Name& name);
  Entry adopt_new(const Entered& directory, std::string_view name, const NameSlot& slot, const struct stat& status,
                  const Attributes& attributes) REQUIRES(directory->entries);
  Entry make_entry(const NodePtr& directory, std::string_view name, const Creation& creation,
                   const std::function<int(int directory, const char* stored_name, mode_t mode)>& call);

  // removal.cpp
  class Removal;
  bool try_remove(const Entered& directory, const std::string& name, int flags);
  // Which locks it takes depends on its arguments.
  bool try_rename(const Entered& from, const std::string& from_name, const Entered& to, const std::string& to_name,
                  unsigned flags) LOCKS_UNCHECKED;
  void clear_strays(const Entered& parent, const std::string& name);

  // symlinks.cpp. A stored target is what the store's own symlink holds.
  std::optional<std::string> decrypt_target(const std::string& stored_target) const;
  uint64_t target_size(int directory, const std::string& stored_name, uint64_t stored_size) const;

  // attributes.cpp. The inode is `stored_name` in `directory`, or with no name the descriptor itself.
  Attributes to_plain(struct stat status, const std::optional<PendingAttributes>& pending, int directory,
                      const std::string& stored_name) const;
  Location locate_to_change(const NodePtr& node);
  // For attributes that need no flush.
  Location locate_and_note(const NodePtr& node);

  // xattrs.cpp. The first also needs the node's mutex.
  std::vector<std::string> xattr_names(int path_fd) const;
  void check_room_in_xattr_list(Node& node, int path_fd, std::string_view name, const std::string& stored_name) const
      REQUIRES(node.mutex);

  Contents& contents;
  const NameCipher cipher;
  const Descriptor vault_directory;
  const bool writable;
  // On other stores an inode number may not stand for one file.
  const bool may_defer_names;
  NodeTable nodes;
  NodePtr root;
  DirectoryCache directories;
  UnsyncedNames unsynced_names;
  UnsyncedNodes unsynced_nodes;
  mutable InodeNumbers inode_numbers;
  // Keeps every directory's ancestors still, so that a rename cannot close a loop.
  Mutex moving_directories;
};

// Ask for this before reading the stored attributes.
std::optional<PendingAttributes> pending_attributes_of(const Node& node) REQUIRES(node.mutex);
bool has_default_acl(Node& directory, int descriptor) REQUIRES(directory.mutex);

}  // namespace gpucryptfs
