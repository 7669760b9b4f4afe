// A batch of modular arithmetic as a kernel sees it.
#pragma once

#include "crypto/modular_engine.hpp"

namespace gpucryptfs {

constexpr uint32_t bit_of(ModularOperation operation) { return 1U << static_cast<unsigned>(operation); }

// All of it is in the GPU's memory, at multiples of 4. Each item has one number in each array: big-endian, and padded
// with zeros to the width of its kernel. Each modulus has exactly `bits` bits, and the operands are below it.
struct ModularJob {
  ModularOperation operation = ModularOperation::multiply;
  uint32_t count = 0;
  uint32_t bits = 0;
  const uint8_t* moduli = nullptr;
  const uint8_t* left = nullptr;
  const uint8_t* right = nullptr;
  uint8_t* outputs = nullptr;
  uint32_t* tables = nullptr;  // Scratch for whole blocks. Left holding secrets.
};

}  // namespace gpucryptfs
