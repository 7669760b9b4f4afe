// What a file may hold after a fault, given what was done to it.
#pragma once

#include <random>

#include "tests/support/test_data.hpp"

namespace gpucryptfs {

struct Edit {
  enum class Kind { write, resize, punch };

  // An append, an overwrite, a cut, a growth or a punch, which keeps the file near `scale` bytes.
  static Edit random(std::mt19937_64& generator, uint64_t file_size, uint64_t scale);

  Kind kind = Kind::write;
  uint64_t offset = 0;  // The new size, for a resize.
  uint64_t length = 0;
  Bytes data;
};

class FileHistory {
 public:
  explicit FileHistory(Bytes synced = {}) : synced_(std::move(synced)), latest_(synced_) {}

  [[nodiscard]] const Bytes& latest() const { return latest_; }

  // From now on it may show, whole or in part.
  const Edit& begin(Edit edit) { return unsynced_.emplace_back(std::move(edit)); }
  // Its call has succeeded. One that fails must be the last.
  void finish();
  // An fsync has vouched for every edit that was finished.
  void acknowledge();

  // Every synced byte must be there, unless an edit has changed it since. Zeros may show only where an edit made them,
  // or in place of bytes that were never synced.
  [[nodiscard]] testing::AssertionResult explains(ByteView found) const;

 private:
  Bytes synced_;
  Bytes latest_;
  std::vector<Edit> unsynced_;
  size_t finished_ = 0;
};

}  // namespace gpucryptfs
