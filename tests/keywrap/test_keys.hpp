#pragma once

#include "keywrap/unlock.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {

inline constexpr PasswordCost kCheapCost{.memory_mib = 8, .passes = 1, .lanes = 1};

inline Credential password(std::string_view text) { return parse_password(bytes_of(text)); }

// The smallest key and the cheapest password, "open sesame".
inline NewKeys make_test_keys(Engine& engine, bool fast_open = false) {
  return create_keys(engine, {.rsa_bits = 2048, .fast_open = fast_open}, password("open sesame"), kCheapCost);
}

}  // namespace gpucryptfs
