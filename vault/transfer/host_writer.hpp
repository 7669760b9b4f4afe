// Makes the entries of an export or a restore on the host. Nothing that exists is replaced, and no symlink is followed.
// Directories stay private until all is in them, and only then get their attributes, the deepest first.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "storage/host_directory.hpp"
#include "storage/publisher.hpp"
#include "trees/walk_path.hpp"
#include "vault/transfer/host_tree.hpp"
#include "vault/transfer/partial_file.hpp"

namespace gpucryptfs {

// The calls for one entry throw its errors, and count it once it is there. Files and special files may be made on any
// thread, and all else on one.
class HostWriter {
 public:
  struct Directory;
  using DirectoryPtr = std::shared_ptr<Directory>;

  // An entry that is to be made.
  struct Item {
    DirectoryPtr directory;
    std::string name;
    WalkPath path;  // For the report.
    struct stat status{};
    std::vector<PlainXattr> xattrs;
    uint64_t link_group = 0;  // Shared by the names of one inode, or else 0.
  };

  // `top` is pinned, and the vault's path is canonical.
  HostWriter(Descriptor top, const std::filesystem::path& vault, TreeReport& report);

  [[nodiscard]] const DirectoryPtr& top() const { return top_; }
  // Or merges into the one that is there.
  DirectoryPtr make_directory(Item item);
  // Ask first for all but directories. If the inode has come under another name, `finish` makes this one a hard link,
  // or else calls `copy`.
  bool links_later(const Item& item, std::function<void()> copy);
  void make_special(const Item& item, const std::string& symlink_target);
  std::shared_ptr<PartialFile> begin_file(const Item& item);
  // The file gets its name once it is on the disk, by `publish_all` at the latest.
  void end_file(Item item, std::shared_ptr<PartialFile> file);

  // Also for a job that was cut short, so that what is whole has its name.
  void publish_all() { publisher_.publish_all(); }
  // Comes after that. Returns once all is on the disk.
  void finish();

 private:
  void reporting(const Item& item, const std::function<void()>& step);
  [[nodiscard]] DirectoryPtr enter(HostDirectoryPtr existing) const;
  std::shared_ptr<const DirectoryClaim> claim(Directory& directory);
  void set_attributes(const Item& item, int made, bool may_have_inherited_acl);
  void note_made(const Item& item);
  void make_later_name(const Item& item, const std::function<void()>& copy);
  void finish_directory(const Item& item, const Directory& directory);
  void sync_filesystem() const;

  TreeReport& report_;
  const VaultDirectories vault_;
  std::atomic<size_t> claims_ = 0;  // Early, since it must outlive them all.
  Descriptor filesystem_;           // The top, if syncfs serves for it.
  DirectoryPtr top_;
  std::vector<std::pair<Item, DirectoryPtr>> directories_to_finish_;
  std::vector<std::pair<Item, std::function<void()>>> later_names_;
  bool is_making_later_names_ = false;
  std::set<uint64_t> copied_again_;  // The link groups whose first name has got no copy.
  std::mutex making_room_;           // So that one sync serves all threads that are short of descriptors.

  std::mutex mutex_;  // Guards the next, and each directory's claim.
  // For each link group that has come, the directory and the name of its first copy, once there is one.
  std::map<uint64_t, std::pair<DirectoryPtr, std::string>> first_copies_;
  const size_t most_claims_;
  Publisher publisher_;
};

}  // namespace gpucryptfs
