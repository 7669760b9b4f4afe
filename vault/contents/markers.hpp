// Markers tell a crash from an attack: a file may disagree with its length record only while a marker explains it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "common/descriptor.hpp"
#include "common/mutex.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {

// The reserve is an empty file beside the markers' directory, which becomes the marker on a store that has no inode
// left. Without a marker no file could be emptied. It is renamed, never removed, so that no other program can take its
// inode. This does nothing if it exists or cannot be made.
void make_marker_reserve(int vault_directory);

// Thread-safe.
class Markers {
 public:
  // While this is kept, its marker stays on the disk. Keep one from a file's first change until its length is recorded.
  using Hold = std::shared_ptr<const MarkerId>;

  // With `strict`, the markers of other processes are not trusted to explain a file.
  Markers(const KeySet& keys, Descriptor directory, bool strict);

  // The first one syncs a new marker.
  Hold hold();
  // A write has failed: this marker will stay, and counts as a leftover from now on.
  void leave(const MarkerId& id);

  [[nodiscard]] bool is_leftover(const MarkerId& id) const;
  [[nodiscard]] size_t leftover_count() const;
  [[nodiscard]] bool is_trusted(const MarkerId& id) const;
  [[nodiscard]] std::optional<MarkerId> any_trusted() const;
  // For a reader, to which a live writer's markers look like leftover ones.
  void list_again();

  // How long this process's marker has been on the disk, if it has one.
  [[nodiscard]] std::optional<std::chrono::steady_clock::duration> age() const;
  bool was_held_since_last_call();

  enum class Successor { none, fresh };
  // Removes this process's marker once all that it covers is on the disk. `release_holds` must record the length of
  // every file. One call at a time.
  void retire(Successor successor, const std::function<void()>& release_holds);

  // Waits for the disk, and then removes the leftover markers. No file may need one, and this process must have none.
  void remove_leftovers();

  // Puts each leftover marker under the newest generation, with the same id, and waits for the disk.
  void renew_leftovers() const;

  // Waits until all that has been written to the store's filesystem is on the disk. If that fails, this process's
  // marker stays, and every later call fails too.
  void sync_store();
  // `step` syncs what syncfs does not reach, or throws. It replaces any earlier one, and never runs beside itself.
  void add_to_store_syncs(std::function<void()> step);
  // Those calls are numbered from 1. After a failure none counts as done, since the kernel reports a loss only once.
  [[nodiscard]] bool store_sync_has_failed() const { return store_sync_has_failed_; }
  [[nodiscard]] uint64_t store_syncs_begun() const { return store_syncs_begun_; }
  [[nodiscard]] uint64_t last_store_sync_done() const { return last_store_sync_done_; }

 private:
  struct Own;

  // The authentic markers in the store, by name.
  [[nodiscard]] std::map<std::string, MarkerId> list() const;
  [[nodiscard]] std::shared_ptr<Own> write_marker() const;
  // Throws only for a new failure.
  void sync_store_again();

  const KeySet& keys_;
  const Descriptor directory_;
  const bool strict_;
  std::atomic<bool> store_sync_has_failed_ = false;
  std::atomic<uint64_t> store_syncs_begun_ = 0;
  std::atomic<uint64_t> last_store_sync_done_ = 0;

  // Guards the step, and is held across a sync, so that none returns before a failure is known.
  Mutex step_mutex_;
  std::function<void()> step_ GUARDED_BY(step_mutex_);

  mutable Mutex mutex_;  // Taken after a file's lock.
  std::shared_ptr<Own> own_ GUARDED_BY(mutex_);
  std::set<MarkerId> leftover_ GUARDED_BY(mutex_);
  std::set<MarkerId> trusted_ GUARDED_BY(mutex_);  // Among left_.
  bool was_held_ GUARDED_BY(mutex_) = false;
  uint64_t failed_store_syncs_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs
