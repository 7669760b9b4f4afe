// The files in maps/, which hold the maps that do not fit into a header. docs/format.md gives their rules.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/descriptor.hpp"
#include "common/mutex.hpp"
#include "storage/store_calls.hpp"
#include "vault/contents/markers.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {

inline constexpr const char* kMapsDirectory = "maps";

// A map file, up to one of its frames.
struct MapLog {
  std::string name;
  uint64_t size = 0;
  Digest chain{};
  PageNumber covered{};
  uint64_t version = 0;  // The counter's.
};

// Thread-safe. Its mutex is taken after any other.
class MapFiles {
 public:
  // With no directory, there are none.
  MapFiles(int vault_directory, const KeySet& keys, const Markers& markers);

  struct Found {
    MapLog log;
    PageMap covered;
  };
  // The map as of the first frame that `is_wanted`, for a file of this many pages.
  [[nodiscard]] std::optional<Found> find(const FileId& file, uint64_t page_count,
                                          const std::function<bool(const FrameName&)>& is_wanted) const;

  // Both return once the frame is on the disk. The first returns nothing if a new map file is due. `changed` is in
  // any order.
  [[nodiscard]] std::optional<MapLog> append(const FileId& file, const MapLog& log, const PageMap& map, Stamp counter,
                                             std::vector<PageRange> changed) const;
  MapLog start(const FileId& file, const PageMap& map, Stamp counter);
  // For a job that may have been interrupted after it had made this very map file.
  MapLog find_or_start(const FileId& file, const PageMap& map, Stamp counter);

  // Whether this process has made any that are still in use. It removes no others, since a copy of a stored file may
  // share them.
  [[nodiscard]] bool has_own() const;
  // The file's header, or the file itself, has stopped using all but `kept`.
  void release(const FileId& file, const std::string& kept = "");
  // Removes those whose release a sync of the store has put on the disk.
  void remove_released();
  // The same for one file, whose header has just been synced.
  void remove_released(const FileId& file);

 private:
  struct Released {
    std::string name;
    uint64_t store_syncs_begun;
  };

  [[nodiscard]] Descriptor folder_of(const FileId& file, IfMissing if_missing) const;
  void remove(const FileId& file, const std::string& name) const;

  const Descriptor vault_directory_;
  const std::shared_ptr<const Key256> key_;  // In locked memory.
  const Markers& markers_;

  mutable Mutex mutex_;
  std::multimap<FileId, std::string> own_ GUARDED_BY(mutex_);
  std::multimap<FileId, Released> released_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs
