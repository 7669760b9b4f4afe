// Keeps backups and the freeing of space apart, on any number of machines, with no lock from the filesystem.
//
// A lease is a directory. Its holder publishes files by renaming them out of it, and deletes packs by renaming them
// into it. So once another process has removed the directory, the holder can do neither, however long it was paused.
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

class Lease {
 public:
  // A backup waits for the end of the others, which throw EBUSY beside any other lease. Dead leases are removed.
  Lease(Descriptor leases, LeasePurpose purpose);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { end(); }

  // Makes a file in the lease, has `fill` write it, and renames it into `directory`.
  void put(int directory, const std::string& name, const std::string& what,
           const std::function<void(const PendingFile&)>& fill);
  void remove(int directory, const std::string& name);
  // Whether it removed a lease for its age alone, whose holder may not have noticed.
  [[nodiscard]] bool broke_expired_lease() const { return broke_expired_lease_; }

 private:
  void make_directory();
  // Returns false if the disk is full.
  bool try_making_directory();
  void wait_for_others();
  void renew();
  void end();
  void check_held() const;
  [[nodiscard]] bool is_dead(const std::string& name) const;
  // Another lease that is in the way, as words for a message.
  [[nodiscard]] std::optional<std::string> find_conflict();

  const Descriptor leases_;
  const LeasePurpose purpose_;
  const std::string local_tag_;
  bool holds_lock_ = false;
  std::string name_;
  std::string heartbeat_;  // Only the renewing thread touches it, once that runs.
  bool broke_expired_lease_ = false;
  Descriptor own_;  // Empty while there is no directory.
  std::optional<Housekeeper> renewal_;
};

}  // namespace gpucryptfs
