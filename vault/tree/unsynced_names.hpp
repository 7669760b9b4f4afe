// The long names whose side files may not be on the disk yet.
//
// An entry whose side file is lost does not show in listings. So a side file must be on the disk before its entry is
// made, unless that is a new file of which no sync has promised anything. It is then synced with the file or with the
// directory, whichever comes first.
#pragma once

#include <functional>
#include <unordered_map>

#include "common/mutex.hpp"
#include "vault/contents/markers.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {

// Thread-safe. Its mutex is of the last rank in node.hpp.
class UnsyncedNames {
 public:
  struct Name {
    NodePtr directory;
    NameSlot slot;
  };
  using Sync = std::function<void(const Name&)>;

  explicit UnsyncedNames(Markers& markers) : markers_(markers) {}

  // It changes as any sync of a directory or of the store begins. Node::made_in_period holds it for a new file. It is
  // 0, and no name may wait, once the disk has failed a sync of the store.
  [[nodiscard]] uint64_t period() const {
    return markers_.store_sync_has_failed() ? 0 : 1 + markers_.store_syncs_begun() + directory_syncs_;
  }
  [[nodiscard]] bool is_new(const Node& file) const {
    const uint64_t made_in = file.made_in_period;
    return made_in != 0 && made_in == period();
  }

  // Call it once the side file has been written. With too many waiting, it syncs the whole store.
  void add(ino_t file, Name name);

  // These call `sync` for each waiting name that they concern, and forget it unless that throws.
  void sync_for_file(Node& file, const Sync& sync);
  void sync_for_directory(const NodePtr& directory, const Sync& sync);
  void sync_name(const Name& name, const Sync& sync);

 private:
  struct Waiting {
    Name name;
    uint64_t store_syncs_begun;  // A later one covers it.
    uint64_t serial;
  };
  using Chosen = std::vector<std::pair<ino_t, Waiting>>;

  // Takes the mutex, and first forgets those that a sync of the store has covered.
  Chosen choose(const std::function<bool(const Name&)>& is_wanted);
  void sync_and_forget(const Chosen& chosen, const Sync& sync);

  Markers& markers_;
  std::atomic<uint64_t> directory_syncs_ = 0;

  Mutex mutex_;
  std::unordered_multimap<ino_t, Waiting> by_file_ GUARDED_BY(mutex_);
  uint64_t last_serial_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs
