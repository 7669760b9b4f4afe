#pragma once

#include "keywrap/config.hpp"
#include "tools/cli/facts.hpp"

namespace gpucryptfs {

inline std::vector<Facts> facts_of_slots(const Config& config) {
  std::vector<Facts> slots;
  for (const Slot& slot : config.slots) {
    Facts& facts = slots.emplace_back().number("id", slot.id).text("kind", slot.kind());
    if (const auto* password = std::get_if<PasswordSlot>(&slot.fields)) {
      const PasswordCost& cost = password->cost;
      facts.number("memory_mib", cost.memory_mib).number("passes", cost.passes).number("lanes", cost.lanes);
    }
  }
  return slots;
}

}  // namespace gpucryptfs
