// What import, export and restore share: the side that is not in the vault, and the rules for attributes.
#pragma once

#include <filesystem>

#include "storage/mount_table.hpp"
#include "trees/report.hpp"
#include "trees/walk_path.hpp"
#include "vault/format/name_cipher.hpp"

namespace gpucryptfs {

// An entry of the host, as its directory's O_PATH descriptor and its name there.
struct HostPlace {
  Descriptor directory;
  std::string name;
};

// The place of a path that the user gave. Symlinks are followed, but for the last name with no slash after it.
HostPlace host_place_of(const std::filesystem::path& path);
// With no symlink in it.
std::filesystem::path real_path_of(int descriptor);
// Whether `path` is `top` or below it, by their names alone.
bool lies_in(const std::filesystem::path& path, const std::filesystem::path& top);

// A vault's directory and its mounts. A copy from or into them would feed on itself, or leave plain files among the
// stored ones.
class VaultDirectories {
 public:
  // The path is canonical.
  explicit VaultDirectories(std::filesystem::path vault);

  // For a walk, which meets such a directory before anything in it.
  [[nodiscard]] bool include(int pinned) const;
  // Throws if the entry is anywhere in them.
  void check_outside(int pinned, const std::string& shown) const;

 private:
  const std::filesystem::path path_;
  const Descriptor directory_;
  std::vector<VaultMount> mounts_ = mounted_vaults();
};

// Whether this is an earlier run's partial file, which no copy passes on. If so, the report is told.
bool leaves_out_as_partial(std::string_view name, const struct stat& status, const WalkPath& path, TreeReport& report);
// For the name that a single file's copy is to get. A later run would remove it.
void refuse_partial_name(std::string_view name);
Error already_there();
inline constexpr const char* kCopiedInPlaceOfLink = "it cannot be a hard link here, and is copied";

// How one side of a copy sets the attributes of an entry.
class AttributeSink {
 public:
  virtual ~AttributeSink() = default;

  virtual void set_owner(uid_t user, gid_t group) = 0;
  virtual void set_xattr(const PlainXattr& xattr) = 0;
  virtual void remove_acl(const char* name) = 0;
  virtual void set_mode(mode_t mode) = 0;
  virtual void set_times(timespec access, timespec modification) = 0;
};

// Comes after the contents. What cannot be set is reported as a failure of `path`, and the rest is still set.
void copy_attributes(const struct stat& status, std::vector<PlainXattr> xattrs, bool may_have_inherited_acl,
                     AttributeSink& sink, const WalkPath& path, TreeReport& report);

}  // namespace gpucryptfs
