#include "keywrap/rotation.hpp"

#include <fmt/format.h>

#include <utility>

#include "keywrap/unlock.hpp"

namespace gpucryptfs {

static_assert(kMaxGenerations <= generation_of_key_id(UINT32_MAX));

bool is_rotating(const Config& config) {
  return std::ranges::count(config.generations, false, &Generation::is_retired) > 1;
}

void check_room_for_generation(const Config& config) {
  if (config.generations.back().number < kMaxGenerations) return;
  throw Error(fmt::format("the vault has used all of its {} generations of keys; copy its files to a new vault",
                          kMaxGenerations));
}

Key256 begin_rotation(Engine& engine, Config& config, const Key256& master_key, const Slot& kept_slot,
                      const Credential& credential) {
  check_room_for_generation(config);
  engine.start_gpu();  // The GPU adds randomness to the new keys.
  Key256 new_master_key;
  engine.fill_random(new_master_key);
  rewrap_config_keys(config, master_key, new_master_key);
  config.generations.push_back(
      create_generation(engine, config.generations.back().number + 1, config.settings.rsa_bits, new_master_key));
  config.slots = {make_slot(kept_slot.id, credential, kept_slot.fields, new_master_key)};
  return new_master_key;
}

void retire_old_generations(Config& config, std::span<const uint32_t> write_only_keys) {
  for (Generation& generation : std::span(config.generations).first(config.generations.size() - 1)) {
    if (std::exchange(generation.is_retired, true)) continue;
    std::vector<uint32_t>& ids = generation.write_only_keys;
    for (const uint32_t id : write_only_keys) {
      if (generation_of_key_id(id) == generation.number && std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
  }
}

}  // namespace gpucryptfs
