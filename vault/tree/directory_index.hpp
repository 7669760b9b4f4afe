// What must be known of a stored directory to turn plain names into stored ones.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "vault/format/name_cipher.hpp"
#include "vault/tree/tree.hpp"

namespace gpucryptfs {

// Where a plain name is stored, or would be.
struct NameSlot {
  std::string stored_name;
  Bytes side_bytes;  // What must go into a side file before an entry can take the slot, if anything.
};

struct DirectoryContents {
  std::vector<ListedName> entries;
  std::vector<std::string> others;  // Stored names of side files and strays.
};

// Nearly every entry is stored under its name encrypted with the directory's main id, and takes no memory here. The
// rest are aliases: conflict copies, entries under another id, and names whose case was changed elsewhere.
// Not thread-safe.
class DirectoryIndex {
 public:
  // Reads the directory through. An alias keeps its plain name for as long as it can. `directory` is newly opened.
  DirectoryContents scan(const NameCipher& cipher, int directory);
  // Whether another scan could learn something, for a directory that others may be changing.
  [[nodiscard]] bool is_stale(int directory) const;
  // For a reader that has missed this name. An entry under the main id needs no scan to be found, so a large directory
  // is scanned only on a sign of another kind of entry, or once enough time has passed to make that cheap.
  [[nodiscard]] bool scan_may_find(const NameCipher& cipher, int directory, std::string_view name) const;
  // Whether the last scan met a long form with no valid side file.
  [[nodiscard]] bool has_nameless_entries() const { return has_nameless_entries_; }

  // From now on, changes made under an OwnChange leave the index fresh. That costs two calls for each.
  void follow_own_changes() { follows_own_changes_ = true; }
  class OwnChange {
   public:
    OwnChange(DirectoryIndex& index, int directory);
    OwnChange(const OwnChange&) = delete;
    OwnChange& operator=(const OwnChange&) = delete;
    ~OwnChange();

   private:
    DirectoryIndex* fresh_index_;  // Null if it is stale already.
    int directory_;
  };

  // A directory has no id until it has an entry.
  [[nodiscard]] bool has_id() const { return main_id_.has_value(); }
  void choose_id_if_none();
  void fix_id(DirectoryId id);

  // Needs an id.
  [[nodiscard]] NameSlot slot_for(const NameCipher& cipher, int directory, std::string_view name) const;
  // Needs an id. Whether the store has a conflict copy that a scan would show under this name.
  [[nodiscard]] bool has_conflict_copy(const NameCipher& cipher, int directory, std::string_view name) const;
  // Call when the slot has no entry any more. Removes its side file, unless a conflict copy shares that.
  void vacate(int directory, std::string_view name, const NameSlot& slot);

 private:
  struct Found;
  static void ignore_folded_case(std::vector<Found>& found, int directory);
  void choose_main_id(const std::vector<Found>& found);
  void name_aliases(std::vector<Found>& found);

  std::optional<DirectoryId> main_id_;
  bool id_is_fixed_ = false;
  bool follows_own_changes_ = false;
  std::map<std::string, std::string, std::less<>> aliases_;  // Stored names by plain name.
  timespec changed_at_{};                                    // The directory's ctime before the last scan.

  // What the last scan found.
  std::chrono::steady_clock::time_point scanned_at_;
  size_t entry_count_ = 0;
  std::set<DirectoryId> other_ids_;
  std::string witness_;  // One entry's stored name. While it is there, no writer has found the directory empty.
  bool has_nameless_entries_ = false;
};

}  // namespace gpucryptfs
