#include "keywrap/unlock.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/random.hpp"
#include "crypto/rsa_key.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/tree_key_set.hpp"

namespace gpucryptfs {
namespace {

// The name key, then the content salt.
using TreeKeys = Secret<2 * Key256::size()>;

Key256 wrapping_key_of(const Key256& master_key) { return derive_key(master_key, "gpucryptfs 1 config keys"); }

template <typename Keys>
Keys random_keys(Engine& engine) {
  Keys keys;
  engine.fill_random(keys);
  return keys;
}

template <typename Keys>
Keys unwrap_keys(const Key256& master_key, ByteView wrapped) {
  const auto keys = aes_key_unwrap(wrapping_key_of(master_key), wrapped);
  if (!keys) throw damage_error("a key in the vault's config cannot be unwrapped; restore the config from a backup");
  return Keys(*keys);
}

}  // namespace

Generation create_generation(Engine& engine, uint32_t number, uint32_t rsa_bits, const Key256& master_key) {
  engine.start_gpu();  // So that the private key is generated on the GPU wherever there is one.
  const auto key = random_keys<Key256>(engine);
  return {.number = number,
          .wrapped_key = aes_key_wrap(wrapping_key_of(master_key), key),
          .rsa = engine.rsa().generate(rsa_bits, private_page_key_of(key))};
}

NewKeys create_keys(Engine& engine, const VaultSettings& settings, const Credential& password,
                    const PasswordCost& cost) {
  check_rsa_bits(settings.rsa_bits);
  engine.start_gpu();  // The GPU adds randomness to the new keys.
  NewKeys keys{.master_key = random_keys<Key256>(engine), .recovery_key = random_keys<Key256>(engine)};
  Config& config = keys.config;
  fill_from_kernel(config.vault_id);
  config.settings = settings;
  config.slots = {make_slot(0, password, PasswordSlot{cost}, keys.master_key),
                  make_slot(1, credential_of_recovery_key(keys.recovery_key), RecoveryKeySlot(), keys.master_key)};
  config.wrapped_tree_keys = aes_key_wrap(wrapping_key_of(keys.master_key), random_keys<TreeKeys>(engine));
  config.generations = {create_generation(engine, 1, settings.rsa_bits, keys.master_key)};
  authenticate_config(config, keys.master_key);
  return keys;
}

Key256 unlock_master_key(const Config& config, const Credential& credential) {
  if (credential.kind == kMasterKeyKind && credential.bytes.size() == Key256::size()) {
    if (const Key256 master_key(credential.bytes); is_authentic(config, master_key)) return master_key;
  }
  std::optional<Error> untried;
  for (const Slot& slot : config.slots) {
    std::optional<Key256> master_key;
    try {
      master_key = open_slot(slot, credential);
    } catch (const Error& error) {
      // A slot that costs more memory than there is must not stand in the way of a cheaper one.
      if (error.error_number() != ENOMEM) throw;
      untried = error;
    }
    if (!master_key) continue;
    if (is_authentic(config, *master_key)) return *master_key;
    throw damage_error(
        fmt::format("the vault's config has been tampered with, since it fails its check; replace {} with "
                    "{} or a backup",
                    kConfigName, kSpareConfigName));
  }
  if (untried) throw Error(*untried);
  throw Error(credential.if_wrong, Failure::wrong_key, EACCES);
}

Key256 generation_key_of(const Generation& stored, const Key256& master_key) {
  return unwrap_keys<Key256>(master_key, stored.wrapped_key);
}

void rewrap_config_keys(Config& config, const Key256& master_key, const Key256& new_master_key) {
  const Key256 wrapping_key = wrapping_key_of(new_master_key);
  config.wrapped_tree_keys = aes_key_wrap(wrapping_key, unwrap_keys<TreeKeys>(master_key, config.wrapped_tree_keys));
  for (Generation& stored : config.generations) {
    stored.wrapped_key = aes_key_wrap(wrapping_key, generation_key_of(stored, master_key));
  }
}

std::unique_ptr<RewrappingKeySet> open_key_set(Engine& engine, const Config& config, const Key256& master_key) {
  RewrappingKeySet::Fixed fixed{.page_mode = config.settings.cipher,
                                .trusts_format_1 = config.settings.format == FormatVersion::v1};
  Generations generations;
  for (const Generation& stored : config.generations) {
    if (stored.is_retired) fixed.retired_generations.insert(stored.number);
    generations.try_emplace(stored.number, engine, config.settings, stored, generation_key_of(stored, master_key));
  }
  const auto tree_keys = unwrap_keys<TreeKeys>(master_key, config.wrapped_tree_keys);
  const ByteView both = tree_keys;
  const Epochs epochs{
      locked_copy(Epoch{kFirstEpoch, Key256(both.first(Key256::size())), Key256(both.last(Key256::size()))})};
  return std::make_unique<TreeKeySet>(engine, config.settings, std::move(fixed), epochs, std::move(generations));
}

}  // namespace gpucryptfs
