#include "keywrap/slot.hpp"

#include "common/text.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/json/config_json.hpp"

namespace gpucryptfs {
namespace {

// Tries the kinds from `Index` on.
template <size_t Index = 0>
std::optional<SlotFields> parse_slot_fields(const Json& json) {
  if constexpr (Index == std::variant_size_v<SlotFields>) {
    return std::nullopt;
  } else {
    using Fields = std::variant_alternative_t<Index, SlotFields>;
    if (text_member(json, "kind") == Fields::kKind) return Fields::parse(json);
    return parse_slot_fields<Index + 1>(json);
  }
}

}  // namespace

std::string_view Slot::kind() const {
  return std::visit([](const auto& held) { return held.kKind; }, fields);
}

std::string_view Slot::description() const {
  return std::visit([](const auto& held) { return held.kDescription; }, fields);
}

Slot make_slot(uint32_t id, const Credential& credential, SlotFields fields, const Key256& master_key) {
  Slot slot{.id = id, .fields = std::move(fields)};
  if (slot.kind() != credential.kind) throw std::logic_error("a slot and its credential are of different kinds");
  const Key256 key = std::visit([&](auto& held) { return held.make_key(credential); }, slot.fields);
  slot.wrapped_master_key = aes_key_wrap(key, master_key);
  return slot;
}

std::optional<Key256> open_slot(const Slot& slot, const Credential& credential) {
  if (slot.kind() != credential.kind) return std::nullopt;
  const Key256 key = std::visit([&](const auto& held) { return held.key(credential); }, slot.fields);
  const auto master_key = aes_key_unwrap(key, slot.wrapped_master_key);
  if (!master_key) return std::nullopt;
  return Key256(*master_key);
}

Json format_slot(const Slot& slot) {
  Json json{{"id", slot.id}, {"kind", slot.kind()}, {"master_key", to_hex(slot.wrapped_master_key)}};
  std::visit([&](const auto& held) { held.write(json); }, slot.fields);
  return json;
}

std::optional<Slot> parse_slot(const Json& json) {
  const uint32_t id = number_member(json, "id");
  std::optional<SlotFields> fields = parse_slot_fields(json);
  if (!fields) return std::nullopt;
  return Slot{id, std::move(*fields), bytes_member(json, "master_key", kWrappedKeySize)};
}

}  // namespace gpucryptfs
