// Keeps backups and the freeing of space apart, on any number of machines, with no lock from the filesystem.
//
// A lease is a directory. Its holder publishes files by renaming them out of it, and deletes packs by renaming them
// into it. So once another process has removed the directory, the holder can do neither, however long it was paused.
//
// On a full disk a prune starts with no directory. It locks `leases/` itself, which this machine's other runs heed, and
// makes its directory as soon as it has deleted enough.
#pragma once

#include <cerrno>
#include <optional>
#include <string>
#include <thread>

#include "common/descriptor.hpp"

namespace gpucryptfs {

inline bool is_lack_of_room(int error_number) { return error_number == ENOSPC || error_number == EDQUOT; }

class Lease {
 public:
  enum class Purpose : uint8_t { backup, prune, rotation };

  // A backup waits for the end of the others, which throw EBUSY beside any other lease. Dead leases are removed.
  Lease(Descriptor leases, Purpose purpose);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // A new file in the lease, open for reading and writing. Keep it open until it is moved out: a caching mount uploads
  // it once it is closed, and rclone can lose a file that is renamed during its upload.
  [[nodiscard]] Descriptor create(const std::string& name);
  void discard(const std::string& name) const;
  void move_out(const std::string& name, int directory, const std::string& new_name) const;
  // Passes over a file that is missing.
  void remove(int directory, const std::string& name);
  // Whether it removed a lease for its age alone, whose holder may not have noticed.
  [[nodiscard]] bool has_ended_a_stranger() const { return has_ended_a_stranger_; }

 private:
  void make_directory();
  // Returns false if the disk is full.
  bool try_making_directory();
  void keep_clear_of_rivals();
  void renew();
  void end();
  void check_held(int result, std::string_view action) const;
  [[nodiscard]] bool is_dead(const std::string& name) const;
  // Words that name it, or nothing.
  [[nodiscard]] std::optional<std::string> find_rival();

  const Descriptor leases_;
  const Purpose purpose_;
  const std::string local_tag_;
  bool holds_lock_ = false;
  std::string name_;
  std::string heartbeat_;  // Only the renewing thread touches it, once that runs.
  bool has_ended_a_stranger_ = false;
  Descriptor own_;  // Empty while there is no directory.
  std::jthread renewal_;
};

}  // namespace gpucryptfs
