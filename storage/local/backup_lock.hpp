// Keeps backups and the freeing of space apart, on any number of machines, with no lock from the filesystem.
//
// A backup lock is a directory. Its holder publishes files by renaming them out of it, and deletes packs by renaming
// them into it. So once another process has removed the directory, the holder can do neither, however long it was
// paused.
//
// On a full disk a prune starts with no directory. It locks `leases/` itself, which this machine's other runs heed, and
// makes its directory as soon as it has deleted enough.
#pragma once

#include <optional>
#include <string>

#include "common/housekeeper.hpp"
#include "common/pending_file.hpp"
#include "storage/object_store.hpp"

namespace gpucryptfs {

class BackupLock {
 public:
  // A backup waits for any prune or rotation to end. Those two throw EBUSY if there is any other lock. The locks of
  // dead processes are removed.
  BackupLock(Descriptor locks, LockPurpose purpose);
  BackupLock(const BackupLock&) = delete;
  BackupLock& operator=(const BackupLock&) = delete;
  ~BackupLock() { end(); }

  // Makes a file in the backup lock, has `fill` write it, and renames it into `directory`.
  void put(int directory, const std::string& name, const std::string& what,
           const std::function<void(const PendingFile&)>& fill);
  void remove(int directory, const std::string& name);
  // Whether it removed a lock only because that had expired. The holder may still be running.
  [[nodiscard]] bool broke_expired_lock() const { return broke_expired_lock_; }

 private:
  void make_directory();
  // Returns false if the disk is full.
  bool try_making_directory();
  void wait_for_others();
  void renew();
  void end();
  void check_held() const;
  [[nodiscard]] bool is_dead(const std::string& name) const;
  // Another backup lock that is in the way, as words for a message.
  [[nodiscard]] std::optional<std::string> find_conflict();

  const Descriptor locks_;
  const LockPurpose purpose_;
  const std::string local_tag_;
  bool holds_flock_ = false;
  std::string name_;
  std::string heartbeat_;  // Only the renewing thread touches it, once that runs.
  bool broke_expired_lock_ = false;
  Descriptor own_;  // Empty while there is no directory.
  std::optional<Housekeeper> renewal_;
};

}  // namespace gpucryptfs
