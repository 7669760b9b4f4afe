// The keys of one directory of backups. All are derived from the vault's.
#pragma once

#include <map>

#include "backup/repository/chunks.hpp"
#include "engine/engine.hpp"
#include "keywrap/config.hpp"
#include "keywrap/rewrap.hpp"

namespace gpucryptfs {

// The backup key of all backups that are made with a password. Write-only keys have higher ids.
inline constexpr uint32_t kPasswordBackupKey = 1;

struct BackupGeneration {
  LockedKey256 secret;
  EncryptedRsaKey rsa;            // A write-only key has only the public half,
  LockedKey256 private_page_key;  // and not this.
};

struct BackupKey {
  uint32_t id = 0;
  FormatVersion format = FormatVersion::v1;
  PageMode cipher = PageMode::aes_256_gcm;
  LockedKey256 secret{};                             // Outlasts rotation.
  std::map<uint32_t, BackupGeneration> generations;  // Never empty. A write-only key was issued under the first.
  // One for each rotation, by which later chunks get ids that older keys cannot derive. A write-only key needs none.
  std::vector<LockedKey256> later_id_keys{};
};

// Eight hexadecimal digits, which also name the key's directory.
std::string backup_key_name(uint32_t id);
BackupKey derive_backup_key(Engine& engine, const Config& config, const Key256& master_key, uint32_t id);
// The name of the file that tells a write-only key that it is retired.
std::string retirement_record(const BackupKey& key);
std::string retirement_record(const Generation& issued_under, const Key256& master_key, uint32_t id);

// Holds the newest generation, with nothing that opens packs or snapshots.
void save_write_only_key(const BackupKey& key, const std::string& path);
BackupKey load_write_only_key(const std::string& path);

enum class BackupWrap : uint8_t {
  rsa,        // For packs and snapshots.
  symmetric,  // For indexes, which a write-only key must read.
};
// `engine` and `key` must outlive it.
std::unique_ptr<RewrappingKeySet> backup_key_set(Engine& engine, const BackupKey& key, BackupWrap wrap);

}  // namespace gpucryptfs
