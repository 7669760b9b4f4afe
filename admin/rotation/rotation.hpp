// Rotation of a whole vault's keys: the live tree and all backups. docs/format.md gives the order of its steps.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "admin/keys/key_change.hpp"
#include "admin/keys/stored_headers.hpp"
#include "storage/local/backup_lock.hpp"
#include "trees/report.hpp"

namespace gpucryptfs {

// It has the vault to itself for as long as it lives.
class Rotation {
 public:
  enum class Aim : uint8_t {
    rotate,  // Or finish a rotation that was interrupted.
    adopt,   // Make no new keys, but rewrap the files that are under retired ones.
  };

  // Changes no key, but upgrades the vault. It unlocks once nothing is known to be in the way.
  Rotation(Engine& engine, VaultAccess& access, Aim aim);

  [[nodiscard]] bool makes_new_keys() const { return makes_new_keys_; }
  // For what must be settled before `run`, which commits it.
  [[nodiscard]] KeyChange& change() { return *change_; }

  // Calls `keys_changed` once the new keys are in force. Counts the files that it rewraps, and returns whether the old
  // keys are retired, which they are not if the report has a failure.
  bool run(TreeReport& report, const std::function<void()>& keys_changed);

 private:
  void lock_backups(const Backups& backups);

  bool move_headers(TreeReport& report);

  Engine& engine_;
  VaultAccess& access_;
  const Aim aim_;
  const Descriptor directory_;
  std::unique_ptr<Vault> vault_;  // For its lock.
  bool makes_new_keys_ = false;
  std::optional<KeyChange> change_;
  std::map<uint32_t, BackupLock> locks_;
};

}  // namespace gpucryptfs
