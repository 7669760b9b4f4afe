#pragma once

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {

// A mount of the program odd_store, which shows `backing` with these quirks.
class OddStoreMount {
 public:
  OddStoreMount(const Path& backing, const Path& mount_point, Words quirks = {});
  OddStoreMount(const OddStoreMount&) = delete;
  OddStoreMount& operator=(const OddStoreMount&) = delete;
  ~OddStoreMount();

 private:
  std::optional<Program> program_;
};

}  // namespace gpucryptfs
