#include "keywrap/unlock.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/random.hpp"
#include "crypto/rsa_key.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/config_key.hpp"
#include "keywrap/epochs.hpp"
#include "keywrap/json/config_json.hpp"
#include "keywrap/tree_key_set.hpp"

namespace gpucryptfs {
namespace {

Key256 random_key(Engine& engine) {
  Key256 key;
  engine.fill_random(key);
  return key;
}

Unlocked authenticated(const Config& config, Unlocked unlocked) {
  if (is_authentic(config, unlocked.master_key)) return unlocked;
  throw damage_error(
      fmt::format("the vault's config has been tampered with, since it fails its check; replace {} with {} or a backup",
                  kConfigName, kSpareConfigName));
}

}  // namespace

Generation create_generation(Engine& engine, uint32_t number, uint32_t rsa_bits, const Key256& master_key) {
  engine.start_gpu();  // So that the private key is generated on the GPU wherever there is one.
  const auto key = random_key(engine);
  return {.number = number,
          .wrapped_key = ConfigKey(master_key).wrap(key),
          .rsa = engine.rsa().generate(rsa_bits, private_page_key_of(key))};
}

NewKeys create_keys(Engine& engine, const VaultSettings& settings, const Credential& password,
                    const PasswordCost& cost) {
  check_rsa_bits(settings.rsa_bits);
  engine.start_gpu();  // The GPU adds randomness to the new keys.
  NewKeys keys{.master_key = random_key(engine), .recovery_key = random_key(engine)};
  Config& config = keys.config;
  fill_from_kernel(config.vault_id);
  config.settings = settings;
  config.slots = {{0, PasswordSlot{cost}}, {1, RecoveryKeySlot()}};
  fill_slot(config.slots[0], config.vault_id, password, keys.master_key);
  fill_slot(config.slots[1], config.vault_id, credential_of_recovery_key(keys.recovery_key), keys.master_key);
  add_epoch(engine, config, keys.master_key);
  config.generations = {create_generation(engine, 1, settings.rsa_bits, keys.master_key)};
  authenticate_config(config, keys.master_key);
  return keys;
}

Unlocked Unlocker::unlock(const Config& config) {
  if (credential_.kind == kMasterKeyKind && credential_.bytes.size() == Key256::size()) {
    if (const Key256 master_key(credential_.bytes); is_authentic(config, master_key)) return {master_key};
  }
  std::optional<Error> untried;
  for (const Slot& slot : config.slots) {
    if (slot.kind() != credential_.kind) continue;
    const std::string fields = format_slot({0, slot.fields}).dump();
    try {
      if (!slot_keys_.contains(fields)) slot_keys_.emplace(fields, slot_key_of(slot, credential_));
    } catch (const Error& error) {
      // A slot that costs more memory than there is must not stand in the way of a cheaper one.
      if (error.error_number() != ENOMEM) throw;
      untried = error;
      continue;
    }
    const Key256& key = slot_keys_.at(fields);
    if (const auto master_key = open_slot(slot, config.vault_id, key))
      return authenticated(config, {*master_key, keys_of_slot(slot.id, key)});
  }
  if (untried) throw Error(*untried);
  throw Error(credential_.if_wrong, Failure::wrong_key, EACCES);
}

Unlocked unlock_again(const Config& config, const Unlocked& earlier) {
  // Accepting a config can give a slot another id.
  for (const Slot& slot : config.slots) {
    if (!earlier.slot || !slot.has_key_pair()) continue;
    const SlotKeys keys{slot.id, earlier.slot->keys};
    if (const auto master_key = open_slot(slot, config.vault_id, keys))
      return authenticated(config, {*master_key, keys});
  }
  if (is_authentic(config, earlier.master_key)) return earlier;
  throw Error("the vault's keys have just been changed, and this password or key no longer opens it",
              Failure::wrong_key, EACCES);
}

Key256 generation_key_of(const Generation& stored, const Key256& master_key) {
  return Key256(ConfigKey(master_key).unwrap(stored.wrapped_key));
}

std::unique_ptr<RewrappingKeySet> open_key_set(Engine& engine, const Config& config, const Key256& master_key) {
  RewrappingKeySet::Fixed fixed{.page_mode = config.settings.cipher, .trusts_format_1 = needs_upgrade(config)};
  Generations generations;
  for (const Generation& stored : config.generations) {
    if (stored.is_retired) fixed.retired_generations.insert(stored.number);
    generations.try_emplace(stored.number, engine, config.settings, stored, generation_key_of(stored, master_key));
  }
  return std::make_unique<TreeKeySet>(engine, config.settings, std::move(fixed), epochs_of(config, master_key),
                                      std::move(generations));
}

}  // namespace gpucryptfs
