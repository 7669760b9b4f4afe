#include "keywrap/epochs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/locked_memory.hpp"
#include "common/random.hpp"
#include "keywrap/backup_keys.hpp"
#include "keywrap/config_key.hpp"

namespace gpucryptfs {

EpochPtr open_epoch(const StoredEpoch& stored, const Key256& master_key) {
  const auto [name_key, content_salt] =
      ConfigKey(master_key).unwrap_pair<std::pair<Key256, Key256>>(stored.wrapped_keys);
  return locked_copy(Epoch{stored.id, name_key, content_salt});
}

Epochs epochs_of(const Config& config, const Key256& master_key) {
  Epochs epochs;
  for (const StoredEpoch& stored : config.epochs) epochs.push_back(open_epoch(stored, master_key));
  return epochs;
}

void add_epoch(Engine& engine, Config& config, const Key256& master_key) {
  EpochId id = kFirstEpoch;
  while (std::ranges::count(config.epochs, id, &StoredEpoch::id) > 0) {
    id = load_big_endian<EpochId>(kernel_random<std::array<uint8_t, sizeof(EpochId)>>().data());
  }
  Secret<2 * Key256::size()> keys;
  engine.fill_random(keys);
  config.epochs.push_back({id, ConfigKey(master_key).wrap(keys)});
}

Digest fingerprint_of(const Epoch& epoch) {
  return sha256({derive_key(epoch.content_salt, format_label(FormatVersion::v2, "epoch fingerprint")), epoch.name_key});
}

void check_room_for_epoch(const Config& config) {
  if (config.epochs.size() < kMaxEpochs) return;
  throw Error(
      fmt::format("the vault's keys have been changed {} times, which is the limit; copy its files to a new vault",
                  kMaxEpochs - 1));
}

Key256 begin_epoch(Engine& engine, Config& config, const Key256& master_key) {
  check_room_for_epoch(config);
  Key256 new_master_key;
  engine.fill_random(new_master_key);
  const auto rewrap = [old_key = ConfigKey(master_key), new_key = ConfigKey(new_master_key)](Bytes& wrapped) {
    if (!wrapped.empty()) wrapped = new_key.wrap(old_key.unwrap(wrapped));
  };
  for (StoredEpoch& epoch : config.epochs) rewrap(epoch.wrapped_keys);
  for (Generation& generation : config.generations) rewrap(generation.wrapped_key);
  for (WriteOnlyEntry& entry : config.write_only_keys.entries) rewrap(entry.wrapped_keys);
  for (Slot& slot : config.slots) {
    if (!slot.has_key_pair()) throw std::logic_error("a slot would be left without the master key");
    give_master_key(slot, config.vault_id, public_keys_of(slot, master_key), new_master_key);
  }
  add_epoch(engine, config, new_master_key);
  renew_write_only_grants(config, new_master_key);
  return new_master_key;
}

}  // namespace gpucryptfs
