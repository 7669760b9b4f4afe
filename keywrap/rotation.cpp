#include "keywrap/rotation.hpp"

#include <fmt/format.h>

#include <utility>

#include "keywrap/backup_keys.hpp"
#include "keywrap/unlock.hpp"

namespace gpucryptfs {

bool is_rotating(const Config& config) {
  return std::ranges::count(config.generations, false, &Generation::is_retired) > 1;
}

void check_room_for_generation(const Config& config) {
  if (config.generations.back().number < kMaxGenerations) return;
  throw Error(fmt::format("the vault has used all of its {} generations of keys; copy its files to a new vault",
                          kMaxGenerations));
}

void add_generation(Engine& engine, Config& config, const Key256& master_key) {
  check_room_for_generation(config);
  config.generations.push_back(
      create_generation(engine, config.generations.back().number + 1, config.settings.rsa_bits, master_key));
}

void retire_old_generations(Config& config, const Key256& master_key) {
  for (Generation& generation : std::span(config.generations).first(config.generations.size() - 1))
    generation.is_retired = true;
  renew_write_only_grants(config, master_key);
}

}  // namespace gpucryptfs
