// What can be done with backups. docs/backup.md has the rules. Trouble with one entry is reported, and the rest goes
// on.
#pragma once

#include "backup/excludes.hpp"
#include "backup/snapshot.hpp"
#include "vault/transfer/host_source.hpp"
#include "vault/walk/report.hpp"

namespace gpucryptfs {

struct BackupRequest {
  std::vector<std::string> sources;
  std::optional<std::string> stdin_name;      // Standard input is saved too, as a file of this name.
  std::vector<std::string> stdin_command;     // If there is one, its output takes the place of standard input.
  std::function<void(ByteView)> check_input;  // May refuse the input by its start, before any of it is stored.
  std::vector<ExcludePattern> excludes;
  SymlinkRule symlinks = SymlinkRule::usual;
  bool allows_empty = false;  // Of the input, and of a source that had data before.
  std::vector<std::string> tags;
  std::string host;
  timespec time{};
  std::filesystem::path cache_directory;  // Empty for no cache.
  bool dry_run = false;
};

struct BackupSummary {
  std::string snapshot;  // Empty after a dry run.
  uint64_t unchanged_files = 0;
  uint64_t bytes_read = 0;
  uint64_t bytes_added = 0;  // Of new chunks, compressed.
};

BackupSummary save_backup(Engine& engine, const std::filesystem::path& vault, BackupKey key,
                          const BackupRequest& request, TreeReport& report);

// Under all keys, the oldest first. Those that cannot be read are reported.
std::vector<SnapshotHead> list_snapshots(const Backups& backups, TreeReport& report);

struct SnapshotPlace {
  uint32_t key_id = 0;
  std::string name;
};
// `wanted` is the start of exactly one name, or "latest". For that, it tells the user which snapshot it took.
SnapshotPlace find_snapshot(const Backups& backups, const std::string& wanted);

// Restores what is at or below one of `paths`, or all if there are none. Nothing that exists is replaced.
void restore_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::vector<std::string>& paths,
                      const std::filesystem::path& destination, TreeReport& report);

// Neither follows a symlink. The first visits all that is at or below `path`; the second reads only the chunks of the
// range.
void list_in_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::string& path,
                      const std::function<void(const SavedEntry&, const std::string& path_below)>& visit);
void read_in_snapshot(const Backups& backups, const SnapshotPlace& snapshot, const std::string& path, uint64_t offset,
                      uint64_t length, const std::function<void(ByteView)>& sink);

struct KeepRules {
  uint32_t last = 0;
  uint32_t daily = 0;
  uint32_t weekly = 0;
  uint32_t monthly = 0;
};
using SnapshotHeads = std::vector<const SnapshotHead*>;
// Whether `kept` can take the place of the older snapshots `replaced`, which may be none.
using SnapshotTest = std::function<bool(const SnapshotHead& kept, const SnapshotHeads& replaced)>;
// The snapshot must read to its end, and packs must list all its chunks. Those that any of `replaced` lacks must also
// read back from the disk. So if one of them restores, it does too. One that fails is reported.
SnapshotTest replacement_test(const Backups& backups, TreeReport& report);
// Fills in `names_without_data`, which takes reading the entries of each snapshot that has several sources.
void find_sources_without_data(const Backups& backups, std::vector<SnapshotHead>& snapshots);
// Those of `snapshots`, which are the oldest first, that no rule keeps. One that is dated in the future, or fails the
// test, stays without counting. One that is partial pushes out no complete one, and one that has no data of a source
// pushes out none that has.
std::vector<SnapshotPlace> expired_snapshots(const std::vector<SnapshotHead>& snapshots, const KeepRules& rules,
                                             const SnapshotTest& can_replace, TreeReport& report);
void remove_snapshots(const Backups& backups, const std::vector<SnapshotPlace>& snapshots);

struct FreeingRequest {
  // How long an unused pack is kept for a backup that does not show yet. Zero also deletes those that wait already.
  // The default is a day, but no time where only this machine seems to write.
  std::optional<time_t> delay_seconds;
  std::vector<uint32_t> keys_of_other_hosts;
};
// Ask before removing snapshots: a host whose last one goes may be making the next.
std::vector<uint32_t> keys_of_other_hosts(const Backups& backups, const std::string& own_host);
struct FreedSpace {
  uint64_t bytes_deleted = 0;
  uint64_t bytes_copied = 0;   // Out of packs that were given up.
  uint64_t bytes_waiting = 0;  // For a later run to delete,
  time_t last_deadline = 0;    // which can have them all from this time on.
};
// Drops the chunks that no snapshot needs.
FreedSpace free_space(const Backups& backups, const FreeingRequest& request, TreeReport& report);

struct CheckedBackups {
  uint64_t snapshots = 0;
  uint64_t packs = 0;
};
// Reads every chunk and snapshot. Repair removes the indexes of damaged packs, so that their chunks are stored again.
CheckedBackups check_backups(const Backups& backups, bool repair, TreeReport& report);

}  // namespace gpucryptfs
