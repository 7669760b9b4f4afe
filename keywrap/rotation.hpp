// The changes that a rotation makes to a config that has been unlocked. None touches a file.
#pragma once

#include "engine/engine.hpp"
#include "keywrap/config.hpp"

namespace gpucryptfs {

// Whether files may still be stored under another generation than the newest.
bool is_rotating(const Config& config);

// Throws unless there is space for another generation.
void check_room_for_generation(const Config& config);

// Call `begin_epoch` next, so that no older master key opens it.
void add_generation(Engine& engine, Config& config, const Key256& master_key);

// Retires all generations but the newest.
void retire_old_generations(Config& config, const Key256& master_key);

}  // namespace gpucryptfs
