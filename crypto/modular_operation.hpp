#pragma once

#include <cstdint>

namespace gpucryptfs {

enum class ModularOperation : uint8_t {
  multiply,  // left * right
  power,     // left ^ right. The exponent is any number of up to `bits` bits, rounded up to whole bytes.
  invert,    // 1 / left, or 0 if there is none.
  witness,   // One round of Miller-Rabin on the modulus, to the base `left`: 1 if it passes, else 0.
  // These take even moduli too.
  barrett_multiply,
  barrett_power,
};

}  // namespace gpucryptfs
