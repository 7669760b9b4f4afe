// What import and export share: the side that is not in the vault, and the rules for attributes.
#pragma once

#include <filesystem>

#include "vault/names/name_cipher.hpp"
#include "vault/walk/report.hpp"

namespace gpucryptfs {

// An entry of the host, as its directory's O_PATH descriptor and its name there.
struct HostPlace {
  Descriptor directory;
  std::string name;
};

// The place of a path that the user gave. Symlinks are followed, but for the last name with no slash after it.
HostPlace host_place_of(const std::filesystem::path& path);
// The place of `path_below`, which may be empty, under `top`. Follows no symlink, so it cannot lead elsewhere.
HostPlace host_place_below(const HostPlace& top, std::string_view path_below);
// With no symlink in it.
std::filesystem::path real_path_of(int descriptor);
// Whether `path` is `top` or below it, by their names alone.
bool lies_in(const std::filesystem::path& path, const std::filesystem::path& top);
// Throws if the place is in the vault's directory, whose path is canonical, or in a mount of it: a copy would feed on
// itself, or leave plain files among the stored ones.
void check_outside_vault(const HostPlace& place, const std::filesystem::path& vault, const std::string& shown);

// A file is written under such a name, and gets its own once it is whole.
std::string partial_name();
Error already_there();

// How one side of a copy sets the attributes of an entry.
class AttributeSink {
 public:
  virtual ~AttributeSink() = default;

  virtual void set_owner(uid_t user, gid_t group) = 0;
  virtual void set_xattr(const PlainXattr& xattr) = 0;
  virtual void set_mode(mode_t mode) = 0;
  virtual void set_times(timespec access, timespec modification) = 0;
};

// Comes after the contents. What cannot be set is reported as a failure of `path`, and the rest is still set.
void copy_attributes(const struct stat& status, std::vector<PlainXattr> xattrs, AttributeSink& sink,
                     const std::string& path, TreeReport& report);

}  // namespace gpucryptfs
