// GHASH's field, GF(2^128) modulo x^128 + x^7 + x^2 + x + 1, by integer multiplication.
//
// There are no tables, so nothing is built for each key, no address depends on a secret, and the work falls on units
// that AES's look-ups leave idle.
#pragma once

#include "gpu/aes/block.hpp"
#include "gpu/runtime/bit_matrix.hpp"

namespace gpucryptfs::aes {

// Bit n of word i is the coefficient of x^(32 i + n).
struct alignas(kBlockSize) Element {
  uint32_t word[4];
};

// GCM puts the lowest power in the highest bit of each byte.
GPUCRYPTFS_DEVICE uint32_t mirror_each_byte(uint32_t word) { return lanes::reverse_bits(lanes::swap_bytes(word)); }

template <typename To, typename From>
GPUCRYPTFS_DEVICE To mirrored(const From& from) {
  return {{mirror_each_byte(from.word[0]), mirror_each_byte(from.word[1]), mirror_each_byte(from.word[2]),
           mirror_each_byte(from.word[3])}};
}
GPUCRYPTFS_DEVICE Element element_of(const Block& block) { return mirrored<Element>(block); }
GPUCRYPTFS_DEVICE Block block_of(const Element& element) { return mirrored<Block>(element); }

GPUCRYPTFS_DEVICE Element operator+(Element left, const Element& right) {
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) left.word[i] ^= right.word[i];
  return left;
}

// Each factor is split into four combs of every fourth bit. In the integer product of two combs at most 8 ones meet
// in a place, so their sum stays within the 4 bits up to the next tooth, and its lowest bit is their XOR.
GPUCRYPTFS_DEVICE uint64_t carryless_product(uint32_t left, uint32_t right) {
  constexpr uint32_t kComb = 0x11111111;
  constexpr uint64_t kWideComb = 0x1111111111111111;
  uint64_t product = 0;
#pragma unroll
  for (unsigned place = 0; place < 4; ++place) {
    uint64_t sum = 0;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) sum ^= lanes::multiply_wide(left & kComb << i, right & kComb << (place - i) % 4);
    product ^= sum & kWideComb << place;
  }
  return product;
}

struct WideProduct {
  uint64_t low;
  uint64_t high;
};

// Of two-word factors, lowest word first, by Karatsuba.
GPUCRYPTFS_DEVICE WideProduct carryless_product(uint32_t left0, uint32_t left1, uint32_t right0, uint32_t right1) {
  const uint64_t low = carryless_product(left0, right0);
  const uint64_t high = carryless_product(left1, right1);
  const uint64_t middle = carryless_product(left0 ^ left1, right0 ^ right1) ^ low ^ high;
  return {low ^ middle << 32, high ^ middle >> 32};
}

GPUCRYPTFS_DEVICE Element words_of(uint64_t low, uint64_t high) {
  return {{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32), static_cast<uint32_t>(high),
           static_cast<uint32_t>(high >> 32)}};
}

// low + high * x^128, where x^128 = x^7 + x^2 + x + 1.
GPUCRYPTFS_DEVICE Element reduce(Element low, Element high) {
  // What the shifts push out at the top is a multiple of x^128 too. It has 7 bits, so it pushes out nothing more.
  high.word[0] ^= high.word[3] >> 31 ^ high.word[3] >> 30 ^ high.word[3] >> 25;
  uint32_t below = 0;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    const uint32_t word = high.word[i];
    low.word[i] ^= word ^ lanes::funnel_left(below, word, 1) ^ lanes::funnel_left(below, word, 2) ^
                   lanes::funnel_left(below, word, 7);
    below = word;
  }
  return low;
}

// Karatsuba again, from the products of the low halves, of the high halves, and of the halves' sums.
GPUCRYPTFS_DEVICE Element combine(const WideProduct& low, const WideProduct& high, const WideProduct& sum) {
  return reduce(words_of(low.low, low.high ^ sum.low ^ low.low ^ high.low),
                words_of(high.low ^ sum.high ^ low.high ^ high.high, high.high));
}

// For inner loops: the compiler prepares a `right` that does not change only once.
GPUCRYPTFS_DEVICE Element unrolled_product(const Element& left, const Element& right) {
  const auto& a = left.word;
  const auto& b = right.word;
  return combine(carryless_product(a[0], a[1], b[0], b[1]), carryless_product(a[2], a[3], b[2], b[3]),
                 carryless_product(a[0] ^ a[2], a[1] ^ a[3], b[0] ^ b[2], b[1] ^ b[3]));
}

// A third of the code, and so few registers that no secret is spilled to the GPU's memory.
GPUCRYPTFS_DEVICE Element operator*(Element left, Element right) {
  const auto turned = [](const Element& e) {
    return Element{{e.word[2], e.word[3], e.word[0] ^ e.word[2], e.word[1] ^ e.word[3]}};
  };
  WideProduct parts[3] = {};
#pragma unroll 1
  for (unsigned step = 0; step < 3; ++step) {
    parts[0] = parts[1];
    parts[1] = parts[2];
    parts[2] = carryless_product(left.word[0], left.word[1], right.word[0], right.word[1]);
    left = turned(left);
    right = turned(right);
  }
  return combine(parts[0], parts[1], parts[2]);
}

// Squaring moves bit n to 2 n. In a comb's integer square the other terms come in pairs, and so leave those bits alone.
GPUCRYPTFS_DEVICE Element square(const Element& element) {
  uint64_t wide[4] = {};
#pragma unroll
  for (unsigned i = 0; i < 16; ++i) {
    const uint32_t comb = element.word[i / 4] & 0x11111111U << i % 4;
    wide[i / 4] |= lanes::multiply_wide(comb, comb) & uint64_t{0x0101010101010101} << 2 * (i % 4);
  }
  return reduce(words_of(wide[0], wide[1]), words_of(wide[2], wide[3]));
}

// All lanes take part in these.

GPUCRYPTFS_DEVICE Element element_of_lane(Element element, unsigned lane) {
#pragma unroll
  for (uint32_t& word : element.word) word = lanes::shuffle(word, lane);
  return element;
}

// Every lane gets the sum.
GPUCRYPTFS_DEVICE Element sum_over_warp(Element element) {
#pragma unroll
  for (uint32_t& word : element.word) word = lanes::xor_over_warp(word);
  return element;
}

// For an exponent below 256 with at most three bits set. It is public, and each lane has its own.
GPUCRYPTFS_DEVICE Element sparse_power(Element base, unsigned exponent) {
  Element factors[3] = {{{1}}, {{1}}, {{1}}};
#pragma unroll 1
  for (unsigned bit = 0; bit < 8; ++bit) {
    if (bit != 0) base = square(base);
    if ((exponent >> bit & 1) == 0) continue;
    factors[2] = factors[1];
    factors[1] = factors[0];
    factors[0] = base;
  }
#pragma unroll 1
  for (unsigned step = 0; step < 2; ++step) {
    factors[0] = factors[0] * factors[1];
    factors[1] = factors[2];
  }
  return factors[0];
}

// What lane n gets of a base's powers.
struct DescendingPowers {
  Element by_ones;  // base^(32 - n)
  Element by_rows;  // base^(32 (7 - n)), in the first eight lanes
};

GPUCRYPTFS_DEVICE DescendingPowers descending_powers(const Element& base) {
  // The second eight lanes find the powers of the units' octal digit, and the third eight those of the next.
  const unsigned lane = lanes::lane_index();
  const unsigned digit = lane % 8;
  const Element power = sparse_power(base, lane < 8 ? 32 * (7 - digit) : lane < 16 ? digit : 8 * digit);
  const unsigned exponent = lanes::kWarpSize - lane;
  return {element_of_lane(power, 8 + exponent % 8) * element_of_lane(power, 16 + exponent / 8), power};
}

}  // namespace gpucryptfs::aes
