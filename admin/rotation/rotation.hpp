// Rotation of a whole vault's keys: the live tree and all backups. docs/format.md gives the order of its steps.
#pragma once

#include "backup/repository/store.hpp"
#include "common/locked_memory.hpp"
#include "storage/local/backup_lock.hpp"
#include "trees/report.hpp"
#include "vault/vault_access.hpp"

namespace gpucryptfs {

class RewrapWalk;

// What a rotation puts out of use.
struct RotationLosses {
  std::vector<Slot> slots;
  std::vector<uint32_t> write_only_keys;
};

// It is the live tree's writer for as long as it lives.
class Rotation : public InLockedMemory {
 public:
  enum class Aim : uint8_t {
    rotate,  // Or finish a rotation that was interrupted.
    adopt,   // Make no new keys, but rewrap the files that are under retired ones.
  };

  // Changes no key. `read_credential` is called once nothing is known to be in the way.
  Rotation(Engine& engine, const std::filesystem::path& vault, Aim aim,
           const VaultAccess::ReadCredential& read_credential);

  [[nodiscard]] bool makes_new_keys() const { return aim_ == Aim::rotate && !was_interrupted_; }
  // An interrupted run has dropped the slots already, so they are not among these.
  [[nodiscard]] const RotationLosses& losses() const { return losses_; }
  [[nodiscard]] const Config& config() const { return config_; }

  // Before `run`. What this write-only key has stored is rewrapped, but nothing that it writes later will count.
  void revoke(const std::string& key_name);

  // Calls `keys_changed` once the new keys are in force. Counts the files that it rewraps, and returns whether the old
  // keys are retired, which they are not if the report has a failure.
  bool run(TreeReport& report, const std::function<void()>& keys_changed);

 private:
  // Puts the spare in the place of `config` if the spare has newer keys, and returns whether it did.
  bool choose_config(Config& config);
  void find_losses();
  [[nodiscard]] Backups backups() const { return {engine_, vault_->path(), config_, master_key_}; }
  void lock_backups();
  void commit();
  void rewrap_backups(RewrapWalk& walk, TreeReport& report);
  void rewrap_tree(RewrapWalk& walk, RewrappingKeySet& keys);

  Engine& engine_;
  const Aim aim_;
  Config config_;
  Digest mac_in_force_{};
  Credential credential_;
  Key256 master_key_;
  bool was_interrupted_ = false;
  Slot kept_slot_;
  RotationLosses losses_;
  std::vector<uint32_t> revoked_;
  const Descriptor directory_;
  std::unique_ptr<Vault> vault_;
  std::map<uint32_t, BackupLock> locks_;
};

}  // namespace gpucryptfs
