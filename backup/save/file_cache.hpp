// Remembers the chunks of the files of the last backup, on the machine that is backed up. It can be deleted at any
// time.
#pragma once

#include <unordered_map>

#include "backup/repository/snapshot.hpp"

namespace gpucryptfs {

// Holds no name. A cache that cannot be read or fails its MAC counts as empty.
class FileCache {
 public:
  // There is one file in `directory`, which may be empty for none, for each key and `subject`.
  FileCache(const std::filesystem::path& directory, const BackupKey& key, ByteView subject);

  // Changes with the file.
  [[nodiscard]] Digest stamp_of(const std::string& path, const struct stat& status) const;
  // The caller must check that the chunks are still stored.
  [[nodiscard]] std::optional<std::vector<Extent>> find(const Digest& stamp) const;
  void add(const Digest& stamp, std::span<const Extent> extents);
  // Replaces the file with what has been added. A failure is only a warning.
  void save();

 private:
  void load();

  const LockedKey256 key_;
  std::filesystem::path path_;
  std::unordered_map<Digest, std::vector<Extent>, DigestHash> known_;
  Bytes added_;
};

// Call it before reading an open file. Returns whether any change from now on must give the file another stamp.
bool watch_for_changes(int file, const struct stat& status);

}  // namespace gpucryptfs
