// The epochs of a config that has been unlocked. Nothing here touches a file.
#pragma once

#include "engine/engine.hpp"
#include "keywrap/config.hpp"

namespace gpucryptfs {

EpochPtr open_epoch(const StoredEpoch& stored, const Key256& master_key);
Epochs epochs_of(const Config& config, const Key256& master_key);
void add_epoch(Engine& engine, Config& config, const Key256& master_key);

// Shows that two epochs are the same, and nothing else.
Digest fingerprint_of(const Epoch& epoch);

// Throws unless there is space for another epoch.
void check_room_for_epoch(const Config& config);

// Adds an epoch, and puts all keys under a new master key, which it returns. Every slot must have a key pair.
Key256 begin_epoch(Engine& engine, Config& config, const Key256& master_key);

}  // namespace gpucryptfs
