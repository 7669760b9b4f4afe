// A slot holds the master key, wrapped under one credential.
#pragma once

#include <optional>

#include "keywrap/credential.hpp"

namespace gpucryptfs {

inline constexpr size_t kSlotSaltSize = 16;

// Argon2id's parameters.
struct PasswordCost {
  static constexpr uint32_t kMinMemoryMib = 8;
  static constexpr uint32_t kMaxMemoryMib = 4096;
  static constexpr uint32_t kMaxPasses = 16;
  static constexpr uint32_t kMaxLanes = 16;

  uint32_t memory_mib = 256;
  uint32_t passes = 3;
  uint32_t lanes = 4;
};

struct Slot {
  uint32_t id = 0;
  CredentialKind kind = CredentialKind::password;
  PasswordCost cost;  // For a password only.
  Bytes salt;
  Bytes wrapped_master_key;
};

// "password" or "recovery-key".
std::string_view name_of(CredentialKind kind);

// Throws a usage error for a cost outside the limits above.
void check_password_cost(const PasswordCost& cost);

Slot make_slot(uint32_t id, const Credential& credential, const PasswordCost& cost, const Key256& master_key);

// The master key, if the credential is this slot's.
std::optional<Key256> open_slot(const Slot& slot, const Credential& credential);

}  // namespace gpucryptfs
