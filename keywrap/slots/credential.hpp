// What a user gives to open a vault. Nothing in this folder starts a thread or an engine, so a fork may follow.
#pragma once

#include <string_view>

#include "common/locked_memory.hpp"
#include "common/secret.hpp"

namespace gpucryptfs {

inline constexpr size_t kSlotSaltSize = 16;

struct Credential {
  std::string_view kind;  // Of the slots that it may open.
  LockedBytes bytes;
  const char* if_wrong = "";  // What the user is told if it opens none.
};

}  // namespace gpucryptfs
