// The plain side of a stored directory tree: names, directories, links and attributes.
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <chrono>
#include <string>

#include "trees/plain_tree.hpp"
#include "vault/contents/contents.hpp"
#include "vault/contents/strays.hpp"
#include "vault/format/name_cipher.hpp"
#include "vault/tree/directory_index.hpp"
#include "vault/tree/file_handle.hpp"
#include "vault/tree/proofs.hpp"

namespace gpucryptfs {

// Until then, a sync tool may still be bringing the file that a map file or a voucher is for.
inline constexpr std::chrono::days kTimeUntilUnused{30};

// The attributes are the stored entry's, but for the plain size and an inode number that tells the vault's filesystems
// apart.
struct Entry {
  NodePtr node;
  Attributes attributes{};
};

struct ListedFile {
  NodePtr directory;
  ListedName listed;
};

struct Owner {
  uid_t user = 0;
  gid_t group = 0;
};

// The store also applies this process's own umask.
struct Creation {
  mode_t mode = 0;
  // Bits to clear from `mode`, unless the directory has a default ACL.
  mode_t umask = 0;
  // Heeded only when this process is root. A setgid directory decides the group.
  std::optional<Owner> owner;
};

struct CreatedFile {
  Entry entry;
  FileHandle file;
};

enum class Access : uint8_t {
  read,
  write,    // And read.
  replace,  // As O_TRUNC: empties the file, even a damaged one.
};

struct TreeOptions {
  // At most this many directories, and a quarter of the process's limit, are kept open.
  size_t cached_directories = 1024;
};

// Thread-safe. Its nodes and handles must not outlive it. Every failure is an Error with the errno that the system
// call of the same purpose would give. Checking a caller's permissions is left to the kernel's side of a mount.
class Tree {
 public:
  // `root` is the stored root, and `vault_directory` the directory that holds it, where long symlink targets and strays
  // go. With no `root` the tree is empty, and must not be writable.
  Tree(Contents& contents, Descriptor root, Descriptor vault_directory, const TreeOptions& options);
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  ~Tree();

  [[nodiscard]] const NodePtr& root() const;
  [[nodiscard]] const NameCiphers& ciphers() const;
  [[nodiscard]] const Proofs& proofs() const;
  // Nothing if there is no such entry. "." and ".." work.
  std::optional<Entry> lookup(const NodePtr& directory, std::string_view name);
  Entry resolve(std::string_view path, LastLink last_link = LastLink::follow);
  // For a caller that remembers where paths lead. Throws ESTALE if another process has moved or replaced this
  // directory, or one above this entry.
  void check_path(const NodePtr& node);
  static bool is_open(const NodePtr& node);
  // One of the node's paths, from the root. In the stored one, each name is the stored name.
  std::string path_of(const NodePtr& node);
  std::string stored_path_of(const NodePtr& node);

  // The entries as they are now, without "." and "..", so an index into it serves as an offset to resume from. To list
  // with attributes, look each name up: neither call opens an entry or does any RSA, except after a crash. Inode
  // numbers are the store's own. Throws damage if the directory holds only what was written to another one.
  std::vector<ListedName> list(const NodePtr& directory);
  // The same with all else that the stored directory holds, and with no such error.
  DirectoryContents list_all(const NodePtr& directory);
  // Whether one of those strays is a file that a crashed writer made, and whose side file never reached the disk.
  bool crash_explains_lost_name(const NodePtr& directory, const std::string& stored_name);
  // Gives such a file a made-up name, and returns it. The directory keeps its times.
  std::string replace_lost_name(const NodePtr& directory, const std::string& stored_name);
  // An O_PATH descriptor of the stored inode, for checking and repair.
  std::shared_ptr<const Descriptor> hold_open(const NodePtr& node);
  // Unwraps the keys of these files in one batch, for a scan. Those that cannot be opened are passed over.
  void unwrap_ahead(std::span<const NodePtr> files);
  // The same without making a node for each.
  void unwrap_ahead(std::span<const ListedFile> files);

  // EEXIST if the name is taken. The handle can write, whatever the mode.
  CreatedFile create(const NodePtr& directory, std::string_view name, const Creation& creation) {
    return create(directory, name, creation, name);
  }
  // For a partial file, which will be renamed to `final_name`.
  CreatedFile create(const NodePtr& directory, std::string_view name, const Creation& creation,
                     std::string_view final_name);
  // Whether a file with a partial file's name was made so, and not by a program that copies into a mount.
  bool was_made_for_other_name(const NodePtr& file);
  // To write, it gives EBUSY if another process has the file open for writing.
  FileHandle open(const NodePtr& file, Access access);
  Entry make_directory(const NodePtr& directory, std::string_view name, const Creation& creation);
  // As mknod: the mode includes the type.
  Entry make_node(const NodePtr& directory, std::string_view name, const Creation& creation, dev_t device = 0);
  Entry make_symlink(const NodePtr& directory, std::string_view name, std::string_view target,
                     const std::optional<Owner>& owner = std::nullopt);
  std::string read_symlink(const NodePtr& symlink);
  Entry link(const NodePtr& node, const NodePtr& directory, std::string_view name);

  void unlink(const NodePtr& directory, std::string_view name);
  // Strays do not count as entries. Any that may matter are moved to kStraysDirectory, with a warning.
  void remove_directory(const NodePtr& directory, std::string_view name);
  // `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE.
  void rename(const NodePtr& from_directory, std::string_view from_name, const NodePtr& to_directory,
              std::string_view to_name, unsigned flags = 0);

  Attributes attributes(const NodePtr& node);
  void set_mode(const NodePtr& node, mode_t mode);
  void set_owner(const NodePtr& node, std::optional<uid_t> user, std::optional<gid_t> group);
  // As utimensat, with UTIME_NOW and UTIME_OMIT.
  void set_times(const NodePtr& node, timespec access, timespec modification);
  // As truncate. For ftruncate, resize through the handle.
  void truncate(const NodePtr& file, uint64_t size);
  // As fsync. Unlike File::sync, it also covers the side files of the long names that the file has.
  void sync(const NodePtr& node, File& file);
  void sync_directory(const NodePtr& directory);
  // Waits for the disk if anything has changed since the last sync of the store. Throws if any such sync has failed.
  void sync_changes();
  struct statvfs space();
  // Otherwise different nodes on the root's filesystem may show the same inode number.
  [[nodiscard]] bool has_unique_inode_numbers() const;
  // As the entry's attributes would show it.
  [[nodiscard]] uint64_t inode_number_of(const NodePtr& directory, const ListedName& listed) const;

  // Extended attributes. Nothing stands for ENODATA, and `flags` is 0, XATTR_CREATE or XATTR_REPLACE.
  std::optional<Bytes> get_xattr(const NodePtr& node, std::string_view name);
  void set_xattr(const NodePtr& node, std::string_view name, ByteView value, int flags = 0);
  std::vector<std::string> list_xattrs(const NodePtr& node);
  void remove_xattr(const NodePtr& node, std::string_view name);
  // `damaged` receives the stored names of those that fail their check or are another entry's.
  std::vector<PlainXattr> all_xattrs(const NodePtr& node, std::vector<std::string>& damaged);

  // The rest is for checking, repair and recovery.

  // As `lookup`, but it sets no file aside, and a file's size is the one that its stored size gives.
  std::optional<Entry> lookup_as_stored(const NodePtr& directory, std::string_view name);

  // Whether a file is proved under the name by which it was last looked up. One with no header makes no claim, and is.
  bool is_proved(const NodePtr& file);
  // Whether a crash has left the file unusable, before anything of it was synced. `trusts_times` is for a user who has
  // asked for a repair: it makes do with the file's own time, and with markers from another copy of the vault.
  bool is_unfinished(const NodePtr& file, bool trusts_times);
  // Makes a file independent of the leftover markers, and moves an unfinished one to kStraysDirectory. A damaged one
  // stays as it is. Returns what was done, in words, or nothing.
  std::optional<std::string> recover(const NodePtr& file, bool trusts_times = false);
  // Removes the vouchers that are for no entry's place and are at least this old. The directory keeps its times.
  size_t remove_unused_vouchers(const NodePtr& directory, std::chrono::seconds age);
  // Removes the vouchers that were needed only until the store was next synced. Call it after such a sync.
  void remove_spent_vouchers();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpucryptfs
