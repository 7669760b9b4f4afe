#pragma once

#include "keywrap/config.hpp"
#include "tools/cli/facts.hpp"

namespace gpucryptfs {

inline std::vector<Facts> facts_of_slots(const Config& config) {
  std::vector<Facts> slots;
  for (const Slot& slot : config.slots) {
    Facts& facts = slots.emplace_back().number("id", slot.id).text("kind", name_of(slot.kind));
    if (slot.kind != CredentialKind::password) continue;
    facts.number("memory_mib", slot.cost.memory_mib)
        .number("passes", slot.cost.passes)
        .number("lanes", slot.cost.lanes);
  }
  return slots;
}

}  // namespace gpucryptfs
