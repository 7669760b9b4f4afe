// FIPS 197, 5.2.
#pragma once

#include "gpu/aes/round_tables.hpp"

namespace gpucryptfs::aes {

// Of AES-256, which has the most.
inline constexpr unsigned kRounds = 14;
inline constexpr unsigned kKeyWords = 8;

struct RoundKeys {
  Block round[kRounds + 1];
};

GPUCRYPTFS_DEVICE unsigned rounds_for(unsigned key_words) { return key_words + 6; }

// Uses the first 4, 6 or 8 words of `key`. All lanes call it together, and those that pass `writes` fill their `keys`.
// `substitute` applies the S-box to each byte of a word.
template <typename Substitute>
GPUCRYPTFS_DEVICE void expand_key(const Key& key, unsigned key_words, RoundKeys& keys, bool writes,
                                  Substitute substitute) {
  struct alignas(8) Pair {
    uint32_t word[2];
  };
  auto* pairs = reinterpret_cast<Pair*>(&keys);
  const unsigned total = 4 * (rounds_for(key_words) + 1);
  uint32_t word[kKeyWords];
#pragma unroll
  for (unsigned i = 0; i < kKeyWords; ++i) word[i] = key.half[i / 4].word[i % 4];
  uint32_t round_constant = 1;
  lanes::sync_warp();
#pragma unroll 1
  for (unsigned done = 0; done < total; done += key_words) {
#pragma unroll
    for (unsigned i = 0; i < kKeyWords; i += 2) {
      if (writes && i < key_words && done + i < total) pairs[(done + i) / 2] = {{word[i], word[i + 1]}};
    }
    uint32_t last = word[3];
    if (key_words == 6) last = word[5];
    if (key_words == 8) last = word[7];
    last = rotate_bytes_left(substitute(last), 3) ^ round_constant;
    round_constant = round_constant << 1 ^ (round_constant >> 7) * 0x11b;
#pragma unroll
    for (unsigned i = 0; i < kKeyWords; ++i) {
      if (i == 4 && key_words == 8) last = substitute(last);
      last = word[i] ^= last;
    }
  }
  lanes::sync_warp();
}

}  // namespace gpucryptfs::aes
