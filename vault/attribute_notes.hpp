// Rewriting a header changes its file's time, and may change its mode, until a further call puts them back. A note
// holds them meanwhile, so that the vault's next writer can put them back after a crash.
#pragma once

#include <sys/stat.h>

#include <string>

#include "keywrap/key_set.hpp"

namespace gpucryptfs {

struct NotedEntry {
  std::string stored_path;  // From the vault's directory.
  uint64_t inode = 0;
  mode_t mode = 0;
  timespec modified{};
};

NotedEntry entry_to_note(std::string stored_path, const struct stat& status);

// On the disk for as long as this lives. `keys` are the live tree's.
class AttributeNote {
 public:
  AttributeNote(int vault_directory, const KeySet& keys, std::span<const NotedEntry> entries);
  AttributeNote(const AttributeNote&) = delete;
  AttributeNote& operator=(const AttributeNote&) = delete;
  ~AttributeNote();

 private:
  const int vault_directory_;
  const std::string name_;
};

// Applies and removes the notes that a crash has left. The caller holds the writer's lock, and has changed nothing yet.
void apply_left_notes(int vault_directory, const KeySet& keys);

}  // namespace gpucryptfs
