// Making a vault's keys, and getting them back from its config.
#pragma once

#include "engine/engine.hpp"
#include "keywrap/config.hpp"
#include "keywrap/rewrap.hpp"

namespace gpucryptfs {

struct NewKeys {
  Config config;  // Authenticated, with a password slot and a recovery slot.
  Key256 master_key;
  Key256 recovery_key;
};

// Makes an RSA key pair, which takes about a second on the CPU.
Generation create_generation(Engine& engine, uint32_t number, uint32_t rsa_bits, const Key256& master_key);

// Touches no file.
NewKeys create_keys(Engine& engine, const VaultSettings& settings, const Credential& password,
                    const PasswordCost& cost);

// The kind of a credential that is the master key itself, and needs no slot.
inline constexpr std::string_view kMasterKeyKind = "master-key";
// Throws a wrong-key error if no slot opens, and a damage error if one does but the config's MAC is wrong. Needs no
// engine and leaves no thread behind, so it may come before a fork.
Key256 unlock_master_key(const Config& config, const Credential& credential);

// Puts all keys but those of the slots under another master key.
void rewrap_config_keys(Config& config, const Key256& master_key, const Key256& new_master_key);

// The live tree's keys. They must not outlive the engine. Does no RSA work yet.
std::unique_ptr<RewrappingKeySet> open_key_set(Engine& engine, const Config& config, const Key256& master_key);

}  // namespace gpucryptfs
