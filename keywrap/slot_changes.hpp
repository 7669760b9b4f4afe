// Changes to the slots of a config that has been unlocked. None touches a file: see commit_config.
#pragma once

#include "keywrap/config.hpp"

namespace gpucryptfs {

// Throws unless there is room for another slot.
void check_room_for_slot(const Config& config);
// Both throw a usage error if there is no such slot. The second also refuses the last one.
const Slot& slot_with_id(const Config& config, uint32_t id);
void check_removable(const Config& config, uint32_t id);

// Of the slots that are not `except`. Costs one Argon2 run for each password slot that it tries.
std::optional<uint32_t> slot_opened_by(const Config& config, const Credential& credential,
                                       std::optional<uint32_t> except = std::nullopt);

// Both refuse a credential that another slot has, so that removing or changing a slot always retires its credential.
uint32_t add_slot(Config& config, const Credential& credential, const PasswordCost& cost, const Key256& master_key);
void replace_slot(Config& config, uint32_t id, const Credential& credential, const PasswordCost& cost,
                  const Key256& master_key);

void remove_slot(Config& config, uint32_t id);

}  // namespace gpucryptfs
