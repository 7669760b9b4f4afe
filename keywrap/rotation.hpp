// The changes that a rotation makes to a config that has been unlocked. None touches a file.
#pragma once

#include "engine/engine.hpp"
#include "keywrap/config.hpp"

namespace gpucryptfs {

// Whether files may still be stored under another generation than the newest.
bool is_rotating(const Config& config);

// Throws unless there is space for another generation.
void check_room_for_generation(const Config& config);

// Adds a generation, and puts all keys under a new master key, which it returns. Only `kept_slot` stays, since the
// other slots' credentials are not known.
Key256 begin_rotation(Engine& engine, Config& config, const Key256& master_key, const Slot& kept_slot,
                      const Credential& credential);

// Retires all generations but the newest. Each stays valid for those of `write_only_keys` that were issued under it.
void retire_old_generations(Config& config, std::span<const uint32_t> write_only_keys);

// The generation under which a write-only key was issued, which is its id's first byte.
inline constexpr unsigned kRandomKeyIdBits = 24;
constexpr uint32_t generation_of_key_id(uint32_t id) { return id >> kRandomKeyIdBits; }

}  // namespace gpucryptfs
