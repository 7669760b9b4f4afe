#include "keywrap/slot.hpp"

#include <argon2.h>
#include <fmt/core.h>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/random.hpp"
#include "keywrap/aes_key_wrap.hpp"

namespace gpucryptfs {
namespace {

Key256 stretch_password(ByteView password, ByteView salt, const PasswordCost& cost) {
  check_password_cost(cost);
  Key256 key;
  const int result =
      argon2_hash(cost.passes, cost.memory_mib * 1024, cost.lanes, password.data(), password.size(), salt.data(),
                  salt.size(), key.data(), key.size(), nullptr, 0, Argon2_id, ARGON2_VERSION_13);
  if (result == ARGON2_MEMORY_ALLOCATION_ERROR) {
    throw Error(fmt::format("the password needs {} MiB of memory; free some and try again", cost.memory_mib),
                Failure::failed, ENOMEM);
  }
  if (result != ARGON2_OK) throw Error(fmt::format("Argon2 failed: {}", argon2_error_message(result)));
  return key;
}

Key256 wrapping_key_of(const Slot& slot, const Credential& credential) {
  if (slot.kind == CredentialKind::password) return stretch_password(credential.bytes, slot.salt, slot.cost);
  // A recovery key is random, so there is nothing to stretch.
  Key256 key;
  hkdf_sha256(credential.bytes, slot.salt, bytes_of("gpucryptfs 1 recovery slot"), key);
  return key;
}

void check_range(uint32_t value, uint32_t lowest, uint32_t highest, std::string_view unit) {
  if (value >= lowest && value <= highest) return;
  throw usage_error(fmt::format("a password's cost must be {} to {} {}, not {}", lowest, highest, unit, value));
}

}  // namespace

std::string_view name_of(CredentialKind kind) { return kind == CredentialKind::password ? "password" : "recovery-key"; }

void check_password_cost(const PasswordCost& cost) {
  check_range(cost.memory_mib, PasswordCost::kMinMemoryMib, PasswordCost::kMaxMemoryMib, "MiB of memory");
  check_range(cost.passes, 1, PasswordCost::kMaxPasses, "passes");
  check_range(cost.lanes, 1, PasswordCost::kMaxLanes, "lanes");
}

Slot make_slot(uint32_t id, const Credential& credential, const PasswordCost& cost, const Key256& master_key) {
  Slot slot{.id = id, .kind = credential.kind, .cost = cost, .salt = Bytes(kSlotSaltSize)};
  fill_from_kernel(slot.salt);
  slot.wrapped_master_key = aes_key_wrap(wrapping_key_of(slot, credential), master_key);
  return slot;
}

std::optional<Key256> open_slot(const Slot& slot, const Credential& credential) {
  if (slot.kind != credential.kind) return std::nullopt;
  const auto master_key = aes_key_unwrap(wrapping_key_of(slot, credential), slot.wrapped_master_key);
  if (!master_key) return std::nullopt;
  return Key256(*master_key);
}

}  // namespace gpucryptfs
