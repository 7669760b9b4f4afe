// How a job that has the vault to itself reaches stored entries, whatever their modes.
#pragma once

#include <chrono>
#include <mutex>

#include "storage/host_directory.hpp"
#include "storage/stored_file.hpp"
#include "trees/report.hpp"
#include "trees/walk_path.hpp"
#include "vault/walk/rotation_journal.hpp"

namespace gpucryptfs {

// What all threads of a walk share.
struct WalkContext {
  int vault_directory;
  const KeySet& tree_keys;  // For the journal.
  TreeReport& report;
  // By inode number, so that two names of one file are never worked on at the same time.
  std::array<std::mutex, 251> inode_locks{};
};

Error changed_meanwhile();

// A stored directory that can be listed and searched for as long as this lives, whatever its mode.
class SearchedDirectory {
 public:
  // With no parent, the name is the whole stored path.
  SearchedDirectory(const WalkContext& context, std::shared_ptr<const SearchedDirectory> parent, Descriptor inode,
                    const std::string& name);

  [[nodiscard]] DescriptorPtr descriptor() const;
  // Null for the top of a walk.
  [[nodiscard]] const SearchedDirectory* parent() const { return parent_.get(); }
  [[nodiscard]] const WalkPath& stored_path() const { return stored_path_; }
  [[nodiscard]] std::string path_of(std::string_view name) const { return join_path(stored_path_.text(), name); }
  [[nodiscard]] bool has_added_permission() const { return permission_.has_value(); }
  // As it was before any permission was added.
  [[nodiscard]] const struct stat& status() const { return status_; }

 private:
  // After a crash, the journal must be able to reach this directory.
  const std::shared_ptr<const SearchedDirectory> parent_;
  const HostDirectoryPtr place_;
  const WalkPath stored_path_;
  struct stat status_{};
  DescriptorPtr permitted_through_;
  std::optional<RotationJournal> journal_;
  std::optional<TemporaryPermission> permission_;
};

// An entry of a directory or, with no name, that directory itself.
struct StoredEntry {
  std::shared_ptr<const SearchedDirectory> directory;
  std::string name;
  mode_t type = 0;

  // From the vault's directory.
  [[nodiscard]] std::string path() const { return directory->path_of(name); }
};

// Runs `step`, and reports an error as the entry's, unless that has gone.
void reporting_errors(const WalkContext& context, const StoredEntry& entry, const std::function<void()>& step);

// A file that is held by an O_PATH descriptor, and locked against its other names.
class HeldFile {
 public:
  HeldFile(WalkContext& context, const StoredEntry& entry);

  // As it was when the lock was taken.
  [[nodiscard]] const struct stat& status() const { return status_; }
  [[nodiscard]] bool may_have_header() const;

  // Saves the file's time and mode for as long as this lives. A change that a sync tool must notice gives the shift
  // that it will add to the time, so that a crash does not hide the change.
  void write_journal(std::chrono::seconds time_shift = {});
  // For a caller that has saved them in a journal of its own.
  void rely_on_other_journal() { is_in_journal_ = true; }

  // Runs `attempt`, which returns false and sets errno if it fails. If the mode is in the way, it saves that in a
  // journal, and tries again while the owner has the permissions in `bits`.
  bool permitting(mode_t bits, const std::function<bool()>& attempt);
  // It opens the file for reading only once.
  [[nodiscard]] DescriptorPtr open(int access);

 private:
  const WalkContext& context_;
  const StoredEntry& entry_;
  const Descriptor inode_;
  std::unique_lock<std::mutex> lock_;
  struct stat status_{};
  DescriptorPtr for_reading_;
  bool is_in_journal_ = false;
  std::optional<RotationJournal> journal_;
};

}  // namespace gpucryptfs
