// The plain side of a stored directory tree: names, directories, links and attributes.
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <chrono>
#include <string>

#include "trees/plain_tree.hpp"
#include "vault/contents/contents.hpp"
#include "vault/format/name_cipher.hpp"
#include "vault/tree/file_handle.hpp"

namespace gpucryptfs {

// This folder of the vault's directory holds the side files of long symlink targets. They have one place, so that
// linking and renaming a symlink stay single calls. Removing a symlink leaves its side file: a sync tool's copy of the
// symlink, anywhere in the tree, may share it.
inline constexpr const char* kTargetsDirectory = "targets";
// This one holds what was set aside rather than destroyed.
inline constexpr const char* kStraysDirectory = "strays";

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
  bool writable = false;
  // At most this many directories, and a quarter of the process's limit, are kept open.
  size_t cached_directories = 1024;
};

// Thread-safe. Its nodes and handles must not outlive it. Every failure is an Error with the errno that the system
// call of the same purpose would give. Checking a caller's permissions is left to the kernel's side of a mount.
class Tree {
 public:
  // `root` is the stored root, and `vault_directory` the directory that holds it, where long symlink targets and strays
  // go. With no `root` the tree is empty, and must not be writable.
  Tree(Contents& contents, const Key256& name_key, Descriptor root, Descriptor vault_directory,
       const TreeOptions& options);
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  ~Tree();

  [[nodiscard]] const NodePtr& root() const;
  [[nodiscard]] const NameCipher& cipher() const;
  // Nothing if there is no such entry. "." and ".." work.
  std::optional<Entry> lookup(const NodePtr& directory, std::string_view name);
  Entry resolve(std::string_view path, LastLink last_link = LastLink::follow);
  // One of the node's paths, from the root. In the stored one, each name is the stored name.
  std::string path_of(const NodePtr& node);
  std::string stored_path_of(const NodePtr& node);

  // The entries as they are now, without "." and "..", so an index into it serves as an offset to resume from. To list
  // with attributes, look each name up: neither call opens an entry or does any RSA. Inode numbers are the store's own.
  // `others` receives the stored names of side files and strays.
  std::vector<ListedName> list(const NodePtr& directory, std::vector<std::string>* others = nullptr);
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
  CreatedFile create(const NodePtr& directory, std::string_view name, const Creation& creation);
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

  // The rest is for checking, repair and recovery.

  // Whether the file or symlink is proved under the name by which it was last looked up. Anything else is, and so is
  // an entry that is too damaged to make a claim.
  bool is_proved(const NodePtr& node);
  // Takes the entry and its attributes as they are, and for a directory all that it holds. An entry under an id that
  // is not proved gets a new stored name. "." names `directory` itself. Returns whether there was anything to do.
  bool accept(const NodePtr& directory, std::string_view name);
  // For a reader that salvages: entries show even if their directory's id is not proved. They are still reported.
  void show_misplaced_entries();
  // The stored names of the vouchers that serve no entry, and have been unused for at least `age`. With `removes`, they
  // are deleted, and the directory keeps its times.
  std::vector<std::string> unneeded_vouchers(const NodePtr& directory, std::chrono::seconds age, bool removes);
  // These two are for a walk by stored names, and take a descriptor of a stored directory.
  std::optional<std::string> plain_name_at(int stored_directory, const std::string& stored_name);
  // Moves the entry into a new folder in kStraysDirectory, with a copy of its side file, if `is_wanted` agrees under
  // the directory's lock. Returns its new path, from the vault's directory.
  std::optional<std::string> set_aside(int stored_directory, const std::string& stored_name,
                                       const std::function<bool()>& is_wanted);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpucryptfs
