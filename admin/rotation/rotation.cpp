#include "admin/rotation/rotation.hpp"

#include <fmt/format.h>

#include "admin/rotation/rewrap_walk.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/rotation.hpp"
#include "keywrap/slot_changes.hpp"
#include "keywrap/unlock.hpp"
#include "storage/mount_table.hpp"
#include "vault/contents/markers.hpp"
#include "vault/format/stored_name.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kBackups = "backups";
constexpr const char* kLocksFolder = "leases";

// A read-only mount takes no lock, but its keys would open no file afterwards.
void check_not_mounted(const std::filesystem::path& vault) {
  for (const VaultMount& mount : mounted_vaults()) {
    if (std::error_code ignored; mount.vault != std::filesystem::canonical(vault, ignored)) continue;
    throw Error(fmt::format("the vault {} is mounted at {}; unmount it first", quote(vault.native()),
                            quote(mount.mount_point.native())),
                Failure::failed, EBUSY);
  }
}

Descriptor open_unmounted(const std::filesystem::path& vault) {
  Descriptor directory = open_vault_directory(vault);
  check_not_mounted(vault);
  return directory;
}

bool is_entry_name(std::string_view name) {
  const std::optional<StoredNameParts> parts = split_stored_name(name);
  return parts && parts->spelling.size() >= kLongFormSize && !is_from_file_manager(name);
}

bool is_backup_file_name(std::string_view name) { return name.size() == 32 && from_hex(name); }

// Under a generation that is no longer the newest, and not yet retired.
bool is_issued_under_outgoing_keys(const Config& config, uint32_t id) {
  const auto issued = std::ranges::find(config.generations, generation_of_key_id(id), &Generation::number);
  return issued != config.generations.end() && !issued->is_retired &&
         issued->number != config.generations.back().number;
}

}  // namespace

Rotation::Rotation(Engine& engine, const std::filesystem::path& vault, Aim aim,
                   const VaultAccess::ReadCredential& read_credential)
    : engine_(engine), aim_(aim), directory_(open_unmounted(vault)) {
  bool uses_spare = false;
  VaultAccess access(vault, [&] {
    uses_spare = choose_config(access.config());
    return credential_ = read_credential();
  });
  try {
    vault_ = access.open_tree(engine, {.writable = true, .repairing = true});
  } catch (const Error& error) {
    if (!was_interrupted_ || credential_.bytes.empty() || error.failure() != Failure::wrong_key) throw;
    std::string cause =
        "wrong password or key: a rotation was interrupted, and only the password or key that it was started with "
        "still works";
    if (uses_spare) cause += fmt::format("; if fsck finds no damage, you can instead remove {}", kSpareConfigName);
    throw Error(cause, Failure::wrong_key, EACCES);
  }
  config_ = access.config();
  master_key_ = access.unlock();
  find_losses();
}

bool Rotation::choose_config(Config& config) {
  mac_in_force_ = config.mac;
  // A run was killed between the two copies, or the main one was rolled back and files need the spare's keys.
  const std::optional<Config> spare = spare_with_newer_keys(directory_.get(), config);
  if (spare) config = *spare;
  was_interrupted_ = spare || is_rotating(config);
  check_changeable(config);
  check_no_keys_lost(directory_.get(), config);
  if (makes_new_keys()) check_room_for_generation(config);
  return spare.has_value();
}

void Rotation::find_losses() {
  if (makes_new_keys()) {
    kept_slot_ = slot_of(config_, credential_);
    losses_.slots = config_.slots;
    std::erase_if(losses_.slots, [this](const Slot& slot) { return slot.id == kept_slot_.id; });
  }
  for (const uint32_t id : backups().key_ids()) {
    const bool is_current = generation_of_key_id(id) == config_.generations.back().number;
    if (makes_new_keys() ? is_current : is_issued_under_outgoing_keys(config_, id))
      losses_.write_only_keys.push_back(id);
  }
}

void Rotation::revoke(const std::string& key_name) {
  const std::vector<uint32_t> ids = backups().key_ids();
  const auto found = std::ranges::find(ids, key_name, backup_key_name);
  if (found == ids.end() || *found == kPasswordBackupKey) {
    std::string known;
    for (const uint32_t id : ids) {
      if (id != kPasswordBackupKey) known += (known.empty() ? "; choose from " : ", ") + backup_key_name(id);
    }
    throw usage_error(fmt::format("the vault has no write-only key with the id {}{}", quote(key_name), known));
  }
  if (!makes_new_keys() && generation_of_key_id(*found) == config_.generations.back().number) {
    throw usage_error(fmt::format(
        "the write-only key {} was made with the vault's newest keys, so only a new rotation can revoke it", key_name));
  }
  revoked_.push_back(*found);
}

void Rotation::lock_backups() {
  const Descriptor top = open_subdirectory(directory_.get(), kBackups, IfMissing::leave);
  for (const uint32_t id : backups().key_ids()) {
    if (locks_.contains(id)) continue;
    const Descriptor key_directory = open_subdirectory(top.get(), backup_key_name(id), IfMissing::leave);
    if (!key_directory) continue;
    try {
      locks_.try_emplace(id, open_subdirectory(key_directory.get(), kLocksFolder, IfMissing::make),
                         LockPurpose::rotation);
    } catch (const Error& error) {
      if (error.error_number() != EBUSY) throw;
      throw Error(fmt::format("the backups of the key {} are in use: {}; run 'key rotate' again later",
                              backup_key_name(id), error.what()),
                  Failure::failed, EBUSY);
    }
  }
}

void Rotation::commit() {
  ++config_.revision;
  authenticate_config(config_, master_key_);
  replace_config(directory_.get(), vault_->path().native(), config_, [this](const std::optional<Config>& present) {
    if (present && present->mac == mac_in_force_) return;
    throw Error("the vault's keys were changed by another process; run 'key rotate' again", Failure::failed, EAGAIN);
  });
  mac_in_force_ = config_.mac;
}

bool Rotation::run(TreeReport& report, const std::function<void()>& keys_changed) {
  check_not_mounted(vault_->path());
  lock_backups();  // So that a running backup stops the rotation before it has changed anything.
  engine_.start_gpu();
  if (makes_new_keys()) master_key_ = begin_rotation(engine_, config_, master_key_, kept_slot_, credential_);
  if (aim_ == Aim::adopt) {
    for (Generation& generation : config_.generations) generation.is_retired = false;
  }
  commit();  // Also when resuming: the run that was killed may not have synced its config.
  keys_changed();

  // Whoever makes a key's directory or takes a backup lock reads the config afterwards. So it has either seen the new
  // keys, or is seen here.
  lock_backups();
  std::vector<uint32_t> key_ids(locks_.size());
  std::ranges::transform(locks_, key_ids.begin(), [](const auto& lock) { return lock.first; });

  const std::unique_ptr<RewrappingKeySet> tree_keys = open_key_set(engine_, config_, master_key_);
  RewrapWalk walk(engine_, directory_.get(), *tree_keys, report);
  rewrap_backups(walk, report);
  rewrap_tree(walk, *tree_keys);
  walk.sync();
  if (std::ranges::count(report.findings(), Finding::Kind::failed, &Finding::kind) > 0) return false;

  // Slots may have been added meanwhile.
  if (Config present = read_config(directory_.get(), vault_->path().native()); is_authentic(present, master_key_)) {
    if (present.revision > config_.revision) config_ = std::move(present);
    mac_in_force_ = config_.mac;
  }
  retire_old_generations(config_, key_ids);
  for (Generation& generation : config_.generations) {
    std::erase_if(generation.write_only_keys, [this](uint32_t id) { return std::ranges::count(revoked_, id) > 0; });
  }
  commit();
  return true;
}

void Rotation::rewrap_backups(RewrapWalk& walk, TreeReport& report) {
  const Descriptor top = open_subdirectory(directory_.get(), kBackups, IfMissing::leave);
  const Backups all = backups();
  for (const auto& [id, lock] : locks_) all.tell_if_retired(id, report);
  // Each lock is released as soon as possible, since backups wait for it.
  for (auto lock = locks_.begin(); lock != locks_.end(); lock = locks_.erase(lock)) {
    const BackupKey key = all.key(lock->first);
    const std::string name = backup_key_name(key.id);
    const auto data_keys = backup_key_set(engine_, key, BackupWrap::rsa);
    const auto index_keys = backup_key_set(engine_, key, BackupWrap::symmetric);
    walk.rewrap_below(top.get(), name, fmt::format("{}/{}", kBackups, name),
                      {{data_keys.get(), index_keys.get()}, is_backup_file_name, kLocksFolder});
  }
}

void Rotation::rewrap_tree(RewrapWalk& walk, RewrappingKeySet& keys) {
  Markers(keys, open_subdirectory(directory_.get(), kMarkersDirectory, IfMissing::make), false).renew_leftovers();
  walk.rewrap_below(directory_.get(), "tree", "tree", {{&keys}, is_entry_name, ""});
  // A file whose name was damaged may have gone there with its directory.
  walk.rewrap_below(directory_.get(), kStraysDirectory, kStraysDirectory,
                    {{&keys}, [](std::string_view) { return false; }, ""});
}

}  // namespace gpucryptfs
