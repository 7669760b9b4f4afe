#include "keywrap/backup_keys.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/locked_memory.hpp"
#include "common/random.hpp"
#include "keywrap/config_key.hpp"
#include "keywrap/epochs.hpp"
#include "keywrap/generation_keys.hpp"

namespace gpucryptfs {
namespace {

static_assert(kMaxGenerations <= generation_of_key_id(UINT32_MAX));

// A grant is: count 2 | count * (epoch 2 | salt) | count 2 | count * (generation 2 | secret) | modulus
constexpr size_t kGrantItemSize = sizeof(uint16_t) + Key256::size();

Bytes info_for_grant(const VaultId& vault, uint32_t id) {
  const std::string label = format_label(FormatVersion::v2, "write-only key");
  Bytes info(label.size() + vault.size() + sizeof id);
  store_big_endian(std::ranges::copy(vault, std::ranges::copy(label, info.data()).out).out, id);
  return info;
}

void put_grant_item(SecretBytes& grant, size_t number, ByteView key = {}) {
  const size_t at = grant.size();
  grant.resize(at + sizeof(uint16_t) + key.size());
  store_big_endian(&grant[at], static_cast<uint16_t>(number));
  std::ranges::copy(key, grant.data() + at + sizeof(uint16_t));
}

// Returns false if there are none, or too few bytes.
bool take_grant_items(ByteView& rest, const std::function<void(uint16_t number, const Key256& key)>& take) {
  const size_t count = rest.size() < sizeof(uint16_t) ? 0 : load_big_endian<uint16_t>(rest.data());
  if (count == 0 || rest.size() - sizeof(uint16_t) < count * kGrantItemSize) return false;
  rest = rest.subspan(sizeof(uint16_t));
  for (size_t i = 0; i < count; ++i, rest = rest.subspan(kGrantItemSize)) {
    take(load_big_endian<uint16_t>(rest.data()), Key256(rest.subspan(sizeof(uint16_t), Key256::size())));
  }
  return true;
}

void renew_grant(WriteOnlyEntry& entry, const Config& config, const Epochs& tree_epochs, const Key256& master_key) {
  SecretBytes grant;
  put_grant_item(grant, tree_epochs.size());
  for (const EpochPtr& epoch : backup_epochs(tree_epochs, backup_set_secret(config, master_key, entry.id), entry.id)) {
    put_grant_item(grant, epoch->id, epoch->content_salt);
  }
  const auto is_granted = [&](const Generation& generation) {
    return !generation.is_retired && generation.number >= generation_of_key_id(entry.id);
  };
  put_grant_item(grant, std::ranges::count_if(config.generations, is_granted));
  for (const Generation& generation : config.generations) {
    if (!is_granted(generation)) continue;
    put_grant_item(grant, generation.number,
                   backup_generation_secret(generation_key_of(generation, master_key), entry.id));
  }
  std::ranges::copy(config.generations.back().rsa.public_key.modulus, std::back_inserter(grant));
  entry.message = hpke_seal(ConfigKey(master_key).unwrap_pair<HpkePublicKeys>(entry.wrapped_keys),
                            info_for_grant(config.vault_id, entry.id), grant);
}

WriteOnlyEntry& entry_for(Config& config, uint32_t id) {
  std::vector<WriteOnlyEntry>& entries = config.write_only_keys.entries;
  const auto place = std::ranges::lower_bound(entries, id, {}, &WriteOnlyEntry::id);
  if (place != entries.end() && place->id == id) return *place;
  if (entries.size() == kMaxWriteOnlyKeys) {
    throw Error(fmt::format("the vault has had all of its {} write-only keys; use another vault", kMaxWriteOnlyKeys),
                Failure::failed, ENOSPC);
  }
  return *entries.insert(place, {id});
}

}  // namespace

std::string backup_key_name(uint32_t id) { return fmt::format("{:08x}", id); }

Key256 backup_set_secret(const Config& config, const Key256& master_key, uint32_t id) {
  const std::string label = "gpucryptfs 1 backup key " + backup_key_name(id);
  const auto issued = std::ranges::find(config.generations, generation_of_key_id(id), &Generation::number);
  if (issued != config.generations.end()) return derive_key(generation_key_of(*issued, master_key), label);
  return derive_key(open_epoch(config.epochs.front(), master_key)->name_key, label);
}

Key256 backup_generation_secret(const Key256& generation_key, uint32_t id) {
  return derive_key(generation_key, "gpucryptfs 1 backup generation " + backup_key_name(id));
}

EpochPtr first_backup_epoch(const Key256& set_secret) {
  return locked_copy(Epoch{.content_salt = derive_key(set_secret, "gpucryptfs 1 content salt")});
}

Epochs backup_epochs(const Epochs& tree_epochs, const Key256& set_secret, uint32_t id) {
  const std::string label = format_label(FormatVersion::v2, "backup salt ") + backup_key_name(id);
  Epochs epochs{first_backup_epoch(set_secret)};
  for (const EpochPtr& epoch : std::span(tree_epochs).subspan(1)) {
    epochs.push_back(locked_copy(Epoch{.id = epoch->id, .content_salt = derive_key(epoch->content_salt, label)}));
  }
  return epochs;
}

HpkePrivateKeys add_write_only_key(Config& config, const Key256& master_key, uint32_t id) {
  HpkePrivateKeys keys{kernel_random<Key256>(), kernel_random<Key256>()};
  WriteOnlyEntry& entry = entry_for(config, id);
  entry.wrapped_keys = ConfigKey(master_key).wrap(keys.public_keys().public_key, keys.shared_key);
  renew_grant(entry, config, epochs_of(config, master_key), master_key);
  return keys;
}

void revoke_write_only_key(Config& config, uint32_t id) {
  entry_for(config, id) = {.id = id, .revoked_under = config.generations.back().number};
  for (Generation& generation : config.generations) std::erase(generation.write_only_keys, id);
}

void renew_write_only_grants(Config& config, const Key256& master_key) {
  const Epochs epochs = epochs_of(config, master_key);
  for (WriteOnlyEntry& entry : config.write_only_keys.entries) {
    if (entry.revoked_under == 0) renew_grant(entry, config, epochs, master_key);
  }
}

std::optional<WriteOnlyGrant> open_write_only_grant(const Config& config, uint32_t id, const HpkePrivateKeys& keys) {
  const WriteOnlyEntry* entry = config.write_only_keys.find(id);
  const auto plain =
      entry != nullptr ? hpke_open(keys, info_for_grant(config.vault_id, id), entry->message) : std::nullopt;
  if (!plain) return std::nullopt;
  WriteOnlyGrant grant;
  ByteView rest = *plain;
  const auto take_epoch = [&](uint16_t number, const Key256& salt) {
    grant.epochs.push_back(locked_copy(Epoch{.id = number, .content_salt = salt}));
  };
  const auto take_generation = [&](uint16_t number, const Key256& secret) {
    grant.generation_secrets[number] = secret;
  };
  if (!take_grant_items(rest, take_epoch) || !take_grant_items(rest, take_generation)) return std::nullopt;
  grant.modulus.assign(rest.begin(), rest.end());
  const Generation& newest = config.generations.back();
  if (grant.modulus != newest.rsa.public_key.modulus || grant.generation_secrets.rbegin()->first != newest.number)
    return std::nullopt;
  return grant;
}

}  // namespace gpucryptfs
