// A slot holds the master key, wrapped under a key that one credential gives.
#pragma once

#include <variant>

#include "keywrap/slots/password.hpp"
#include "keywrap/slots/recovery_key.hpp"

namespace gpucryptfs {

// The kinds of slot. Each is a struct in slots/ that holds its own fields, and has these members:
//
//   kKind         Its name in the config.
//   kDescription  What messages call it, with the command that adds one.
//   parse, write  Its fields in the config. `parse` returns nothing for a form that a later version has added.
//   make_key      Chooses its random fields anew, and returns the key that is to wrap the master key.
//   key           Returns that key again if the credential is the same, and otherwise another.
using SlotFields = std::variant<PasswordSlot, RecoveryKeySlot>;

struct Slot {
  [[nodiscard]] std::string_view kind() const;
  [[nodiscard]] std::string_view description() const;

  uint32_t id = 0;
  SlotFields fields;
  Bytes wrapped_master_key;
};

// `fields` are of the credential's kind, and need only what the user chooses, such as a password's cost.
Slot make_slot(uint32_t id, const Credential& credential, SlotFields fields, const Key256& master_key);
// The master key, if the credential is this slot's.
std::optional<Key256> open_slot(const Slot& slot, const Credential& credential);

nlohmann::json format_slot(const Slot& slot);
// Nothing for a kind that a later version has added: the other slots still open the vault.
std::optional<Slot> parse_slot(const nlohmann::json& json);

}  // namespace gpucryptfs
