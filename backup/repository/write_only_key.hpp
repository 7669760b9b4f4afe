// A write-only key's file, and how such a key gets the rest of what it needs from the vault's config.
#pragma once

#include <filesystem>
#include <string>

#include "backup/repository/keys.hpp"

namespace gpucryptfs {

struct WriteOnlyKeyFile {
  // All of it for a key from format 1. Otherwise it has no generations and no epochs.
  BackupKey key;
  HpkePrivateKeys grant_keys{};
  // The fingerprint of the newest epoch when the key was made. A config that lacks it is older, or forged.
  Digest known_epoch{};
};

// The second throws a wrong-key error for any other file.
void save_write_only_key(const WriteOnlyKeyFile& file, const std::string& path);
WriteOnlyKeyFile load_write_only_key(const std::string& path);
// The file's text. It throws a damage error for any other.
WriteOnlyKeyFile parse_write_only_key(std::string_view text);

// Throws a wrong-key error if the key is another vault's or is revoked, and another one if the config is behind.
BackupKey open_write_only_key(const std::filesystem::path& vault, const WriteOnlyKeyFile& file);

}  // namespace gpucryptfs
