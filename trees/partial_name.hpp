// A copy is written under a partial name, and gets its own once it is whole. That name tells which run made it, so that
// a later run can clear what a kill has left. It also holds a checksum, so that no name of a user's passes for one.
#pragma once

#include <array>

#include <optional>
#include "storage/store_calls.hpp"

namespace gpucryptfs {

// For a vault, where a run shows that it is still going by a lock that has its number.
std::string partial_name();
bool is_partial_name(std::string_view name);
uint32_t this_run();
std::optional<uint32_t> run_of_partial_name(std::string_view name);

// Shows other runs that this one has partial files in a directory of the host, for as long as it lives. Thread-safe.
class DirectoryLock {
 public:
  // Is the same for runs that can see each other's locks on the directory.
  using Origin = std::array<uint8_t, 3>;

  explicit DirectoryLock(DescriptorPtr path_fd);

  [[nodiscard]] int directory() const { return directory_->get(); }
  [[nodiscard]] std::string new_name() const;

 private:
  DescriptorPtr directory_;
  Origin origin_{};
};

// Removes the partial files of runs that have ended. Where it cannot tell, as for another machine's, it waits a day.
void clear_leftover_partial_files(int directory_fd);

}  // namespace gpucryptfs
