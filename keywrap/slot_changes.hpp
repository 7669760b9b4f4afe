// Changes to the slots of a config that has been unlocked. None touches a file: see commit_config.
#pragma once

#include "keywrap/config.hpp"

namespace gpucryptfs {

// Throws unless there is space for another slot.
void check_room_for_slot(const Config& config);
// Both throw a usage error if there is no such slot. The second also refuses the last one.
const Slot& slot_with_id(const Config& config, uint32_t id);
void check_removable(const Config& config, uint32_t id);

// The slot that an accepted credential opens. Unless it is the only one of its kind, this derives its key again.
const Slot& slot_of(const Config& config, const Credential& credential);

// Both refuse a credential that another slot has, so that removing or changing a slot always revokes its credential.
uint32_t add_slot(Config& config, const Credential& credential, const SlotFields& fields, const Key256& master_key);
void replace_slot(Config& config, uint32_t id, const Credential& credential, const SlotFields& fields,
                  const Key256& master_key);

void remove_slot(Config& config, uint32_t id);

}  // namespace gpucryptfs
