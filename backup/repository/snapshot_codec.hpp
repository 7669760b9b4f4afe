// The plain bytes of a snapshot: a head, then every entry. Only the contents of files are in packs. It does no I/O.
#pragma once

#include <sys/stat.h>

#include <set>

#include "backup/repository/chunks.hpp"
#include "vault/format/name_cipher.hpp"

namespace gpucryptfs {

struct SnapshotHead {
  std::string name;
  uint32_t key_id = 0;  // Of its directory.
  timespec time{};
  std::string host;
  std::vector<std::string> tags;
  std::vector<std::string> sources;
  uint64_t files = 0;
  uint64_t bytes = 0;
  bool is_partial = false;                   // Its backup could not save everything.
  std::set<std::string> names_without_data;  // Of its sources. Not stored: see find_sources_without_data.
};

// What lies between extents is a hole.
struct Extent {
  uint64_t offset = 0;
  uint32_t length = 0;
  ChunkId id{};

  [[nodiscard]] uint64_t end() const { return offset + length; }
};

void put_extents(Bytes& output, std::span<const Extent> extents);
// In order, apart, and within `file_size`.
std::vector<Extent> read_extents(FieldReader& fields, uint64_t file_size);

struct SavedEntry {
  std::string path;         // Relative, with no empty name, "." or "..". A directory comes before what it holds.
  struct stat status{};     // The mode, owner, times, size and device number.
  uint64_t link_group = 0;  // Shared by the names of one inode, or else 0.
  std::string target;
  std::vector<PlainXattr> xattrs;
  std::vector<Extent> extents;
};

inline bool holds_data(const SavedEntry& entry) { return S_ISREG(entry.status.st_mode) && entry.status.st_size > 0; }

void put_entry(Bytes& output, const SavedEntry& entry);
SavedEntry read_entry(FieldReader& fields);

// Holds the entries in memory, compressed.
class SnapshotEncoder {
 public:
  void add(const SavedEntry& entry);
  // The snapshot's plain bytes. Nothing may follow.
  Bytes finish(FormatVersion version, const SnapshotHead& head);

 private:
  void add_frames(size_t least_size);

  Bytes entries_;
  Bytes frames_;
};

// With a visitor, reads the entries too. Throws a damage error on reaching anything malformed.
SnapshotHead decode_snapshot(FormatVersion version, FieldReader fields, const std::string& name,
                             const std::function<void(SavedEntry)>& visit);

}  // namespace gpucryptfs
