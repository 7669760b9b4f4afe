// The keys of backups, which are all derived from a config's, and how a write-only key gets those that it needs.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "keywrap/config.hpp"

namespace gpucryptfs {

// The backup key of all backups that are made with a password. Write-only keys have higher ids.
inline constexpr uint32_t kPasswordBackupKey = 1;

// The generation under which a write-only key was issued, which is its id's first byte.
inline constexpr unsigned kRandomKeyIdBits = 24;
constexpr uint32_t generation_of_key_id(uint32_t id) { return id >> kRandomKeyIdBits; }

// Eight hexadecimal digits, which also name the key's directory.
std::string backup_key_name(uint32_t id);

Key256 backup_set_secret(const Config& config, const Key256& master_key, uint32_t id);
Key256 backup_generation_secret(const Key256& generation_key, uint32_t id);
// They have only content salts.
EpochPtr first_backup_epoch(const Key256& set_secret);
Epochs backup_epochs(const Epochs& tree_epochs, const Key256& set_secret, uint32_t id);

// What a write-only key learns from the config.
struct WriteOnlyGrant {
  Epochs epochs;
  std::map<uint32_t, Key256> generation_secrets;  // Never empty.
  Bytes modulus;                                  // Of the newest generation.
};

// Adds an entry for a new key, and returns the keys that go into its file.
HpkePrivateKeys add_write_only_key(Config& config, const Key256& master_key, uint32_t id);
// Its files of the present generation and of older ones will count only if a list has them.
void revoke_write_only_key(Config& config, uint32_t id);
// After the config's epochs or generations have changed.
void renew_write_only_grants(Config& config, const Key256& master_key);
// Nothing if the config has none that these keys open. It does not authenticate the config.
std::optional<WriteOnlyGrant> open_write_only_grant(const Config& config, uint32_t id, const HpkePrivateKeys& keys);

}  // namespace gpucryptfs
