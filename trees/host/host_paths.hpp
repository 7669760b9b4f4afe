// Paths and places on the host, for the side of a copy that is not in the vault.
#pragma once

#include <filesystem>

#include "common/descriptor.hpp"
#include "storage/mount_table.hpp"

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
  [[nodiscard]] bool include(int path_fd) const;
  // Throws if the entry is anywhere in them.
  void check_outside(int path_fd, const std::string& shown) const;

 private:
  const std::filesystem::path path_;
  const Descriptor directory_;
  std::vector<VaultMount> mounts_ = mounted_vaults();
};

}  // namespace gpucryptfs
