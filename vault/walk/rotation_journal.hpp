// Rewriting a header changes its file's time, and may change its mode, until a further call puts them back. The
// rotation journal holds them meanwhile, so that the vault's next writer can put them back after a crash.
#pragma once

#include <sys/stat.h>

#include <string>

#include "keywrap/key_set.hpp"

namespace gpucryptfs {

struct JournalEntry {
  std::string stored_path;  // From the vault's directory.
  uint64_t inode = 0;
  mode_t mode = 0;
  timespec modified{};
};

JournalEntry journal_entry(std::string stored_path, const struct stat& status);

// On the disk for as long as this lives. `keys` are the live tree's.
class RotationJournal {
 public:
  RotationJournal(int vault_directory, const KeySet& keys, std::span<const JournalEntry> entries);
  RotationJournal(const RotationJournal&) = delete;
  RotationJournal& operator=(const RotationJournal&) = delete;
  ~RotationJournal();

 private:
  const int vault_directory_;
  const std::string name_;
};

// Applies and removes the journals that a crash has left. The writer calls it before it changes anything.
void apply_leftover_journals(int vault_directory, const KeySet& keys);

}  // namespace gpucryptfs
