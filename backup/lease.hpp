// Keeps backups and the freeing of space apart, on any number of machines, with no lock from the filesystem.
//
// A lease is a directory. Its holder publishes files by renaming them out of it, and deletes packs by renaming them
// into it. So once another process has removed the directory, the holder can do neither, however long it was paused.
#pragma once

#include <string>
#include <thread>

#include "common/descriptor.hpp"

namespace gpucryptfs {

class Lease {
 public:
  enum class Purpose : uint8_t { backup, prune };

  // A backup waits for the end of a prune. A prune throws EBUSY beside any other lease. Dead leases are removed.
  Lease(Descriptor leases, Purpose purpose);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // A new file in the lease, open for reading and writing. Keep it open until it is moved out: a caching mount uploads
  // it once it is closed, and rclone can lose a file that is renamed during its upload.
  [[nodiscard]] Descriptor create(const std::string& name) const;
  void discard(const std::string& name) const;
  void move_out(const std::string& name, int directory, const std::string& new_name) const;
  // Passes over a file that is missing.
  void remove(int directory, const std::string& name) const;
  // Whether it removed a lease for its age alone, whose holder may not have noticed.
  [[nodiscard]] bool has_ended_a_stranger() const { return has_ended_a_stranger_; }

 private:
  void make_directory() const;
  void renew();
  void end();
  void check_held(int result, std::string_view action) const;
  [[nodiscard]] bool is_dead(const std::string& name) const;
  // Its name, or nothing.
  [[nodiscard]] std::string find_rival(Purpose purpose);

  const Descriptor leases_;
  const std::string local_tag_;
  std::string name_;
  std::string heartbeat_;  // Only the renewing thread touches it, once that runs.
  bool has_ended_a_stranger_ = false;
  Descriptor own_;
  std::jthread renewal_;
};

}  // namespace gpucryptfs
