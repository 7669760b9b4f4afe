#include "keywrap/slot_changes.hpp"

#include <fmt/format.h>

namespace gpucryptfs {
namespace {

// Of the slots that are not `except`. Costs one Argon2 run for each password slot that it tries.
std::optional<uint32_t> slot_opened_by(const Config& config, const Credential& credential,
                                       std::optional<uint32_t> except) {
  for (const Slot& slot : config.slots) {
    if (slot.id != except && open_slot(slot, credential)) return slot.id;
  }
  return std::nullopt;
}

void check_unused(const Config& config, const Credential& credential, std::optional<uint32_t> except) {
  if (const std::optional<uint32_t> id = slot_opened_by(config, credential, except)) {
    throw Error(fmt::format("slot {} has this password already; choose another", *id), Failure::failed, EEXIST);
  }
}

}  // namespace

void check_room_for_slot(const Config& config) {
  if (config.slots.size() < kMaxSlots) return;
  throw Error(fmt::format("the vault has all of its {} slots; remove one first", kMaxSlots), Failure::failed, ENOSPC);
}

const Slot& slot_with_id(const Config& config, uint32_t id) {
  const auto found = std::ranges::find(config.slots, id, &Slot::id);
  if (found == config.slots.end()) throw usage_error(fmt::format("there is no slot {}; see 'gpucryptfs key list'", id));
  return *found;
}

void check_removable(const Config& config, uint32_t id) {
  slot_with_id(config, id);
  if (config.slots.size() > 1) return;
  throw Error(fmt::format("slot {} is the last, and nothing would open the vault without it; add another first", id));
}

const Slot& slot_of(const Config& config, const Credential& credential) {
  if (std::ranges::count(config.slots, credential.kind, &Slot::kind) == 1) {
    return *std::ranges::find(config.slots, credential.kind, &Slot::kind);
  }
  return slot_with_id(config, slot_opened_by(config, credential, std::nullopt).value());
}

uint32_t add_slot(Config& config, const Credential& credential, const SlotFields& fields, const Key256& master_key) {
  check_room_for_slot(config);
  check_unused(config, credential, std::nullopt);
  const uint32_t id = config.slots.empty() ? 0 : config.slots.back().id + 1;
  config.slots.push_back(make_slot(id, credential, fields, master_key));
  return id;
}

void replace_slot(Config& config, uint32_t id, const Credential& credential, const SlotFields& fields,
                  const Key256& master_key) {
  const size_t index = &slot_with_id(config, id) - config.slots.data();
  check_unused(config, credential, id);
  config.slots[index] = make_slot(id, credential, fields, master_key);
}

void remove_slot(Config& config, uint32_t id) {
  check_removable(config, id);
  std::erase_if(config.slots, [id](const Slot& slot) { return slot.id == id; });
}

}  // namespace gpucryptfs
