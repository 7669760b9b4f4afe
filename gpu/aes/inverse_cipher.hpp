// AES decryption, one block a lane, in time that depends on no secret (round_tables.hpp). All lanes of a warp call each
// function together.
#pragma once

#include "gpu/aes/key_schedule.hpp"

namespace gpucryptfs::aes {

inline constexpr unsigned kPackedSboxSize = kTableSize / 4;

constexpr size_t inverse_tables_size(unsigned tables) { return tables * kTableSize + kPackedSboxSize; }

// The forward S-box, four values to a word and a copy for each bank. It serves key schedules and the odd block where
// the inverse tables leave no room for the forward ones. It lies `Offset` bytes into shared memory.
template <unsigned Offset>
class PackedSbox {
 public:
  // The whole thread block calls this, and then a barrier.
  static GPUCRYPTFS_DEVICE void fill() {
    auto* rows = reinterpret_cast<Block*>(lanes::shared_memory() + Offset);
    for (unsigned i = lanes::thread_index(); i < kPackedSboxSize / kBlockSize; i += lanes::block_size()) {
      const uint32_t* entry = &kFirstTable.entry[i / (kTableRowSize / kBlockSize) * 4];
      const uint32_t word = lanes::permute_bytes(lanes::permute_bytes(entry[0], entry[1], 0x51),
                                                 lanes::permute_bytes(entry[2], entry[3], 0x51), 0x5410);
      rows[i] = {{word, word, word, word}};
    }
  }

  GPUCRYPTFS_DEVICE uint32_t operator()(uint32_t word) const {
    uint32_t result = 0;
#pragma unroll
    for (unsigned shift = 0; shift < 32; shift += 8) {
      const uint32_t address = lanes::dot_bytes(word & 0xfcfcfcfc, kTableRowSize / 4 << shift, own_bank_);
      const uint32_t four = lanes::secret_lookup(static_cast<const uint32_t*>(lanes::shared_at(address + Offset)));
      result |= lanes::permute_bytes(four, 0, 0x4440 | (word >> shift & 3)) << shift;
    }
    return result;
  }

  // AES-256 encryption, step by step as in FIPS 197, 5.1.
  [[nodiscard]] GPUCRYPTFS_DEVICE Block encrypt(const RoundKeys& keys, const Block& input) const {
    Block state = input ^ keys.round[0];
#pragma unroll 1
    for (unsigned round = 1; round <= kRounds; ++round) {
      Block next = keys.round[round];
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        const uint32_t column = (*this)((state.word[i] & 0xff) | (state.word[(i + 1) % 4] & 0xff00) |
                                        (state.word[(i + 2) % 4] & 0xff0000) | (state.word[(i + 3) % 4] & 0xff000000));
        next.word[i] ^= round < kRounds ? mix_column(column) : column;
      }
      state = next;
    }
    return state;
  }

 private:
  static GPUCRYPTFS_DEVICE uint32_t mix_column(uint32_t column) {
    const uint32_t next = rotate_bytes_left(column, 3);
    const uint32_t sum = column ^ next;
    const uint32_t doubled = (sum & 0x7f7f7f7f) << 1 ^ (sum >> 7 & 0x01010101) * 0x1b;
    return doubled ^ next ^ rotate_bytes_left(sum, 2);
  }

  uint32_t own_bank_ = lanes::shared_start() + 4 * lanes::lane_index();
};

// FIPS 197's equivalent inverse cipher, 5.3.5. Its tables take the first inverse_tables_size bytes of shared memory.
template <unsigned Tables>
class InverseCipher {
 public:
  using Sbox = PackedSbox<Tables * kTableSize>;

  // The whole thread block calls this first. It ends with a barrier.
  static GPUCRYPTFS_DEVICE void fill_tables() {
    Sbox::fill();
    Rounds::fill(kFirstInverseTable);
  }

  // `keys` is this warp's own shared memory.
  GPUCRYPTFS_DEVICE explicit InverseCipher(RoundKeys& keys, unsigned key_words = kKeyWords)
      : keys_(keys), key_words_(key_words) {}

  // All lanes pass the same key.
  GPUCRYPTFS_DEVICE void set_key(const Key& key) {
    const Sbox sbox;
    expand_key(key, key_words_, keys_, lanes::lane_index() == 0, sbox);
    // The middle round keys need InvMixColumns alone, so the S-box cancels its inverse in the tables.
    auto* words = reinterpret_cast<uint32_t*>(&keys_.round[1]);
    const unsigned count = 4 * (rounds_for(key_words_) - 1);
    for (unsigned row = 0; row < count; row += lanes::kWarpSize) {
      const unsigned i = row + lanes::lane_index();
      const uint32_t word = sbox(i < count ? words[i] : 0);
      const uint32_t mixed =
          tables_.term(word, 0) ^ tables_.term(word, 1) ^ tables_.term(word, 2) ^ tables_.term(word, 3);
      if (i < count) words[i] = mixed;
    }
    lanes::sync_warp();
  }

  template <unsigned Count>
  GPUCRYPTFS_DEVICE void decrypt_in_place(Block (&states)[Count]) const {
    Block key = keys_.round[rounds_for(key_words_)];
#pragma unroll
    for (Block& state : states) state = state ^ key;
#pragma unroll 1
    for (unsigned round = rounds_for(key_words_) - 1; round > 0; --round) {
      key = keys_.round[round];
#pragma unroll
      for (Block& state : states) state = tables_.middle_round(state, key);
    }
    key = keys_.round[0];
#pragma unroll
    for (Block& state : states) state = last_round(state, key);
  }

 private:
  using Rounds = RoundTables<Tables, 3>;

  // Since 14 + 9 + 13 + 11 is 1 in AES's field, the XOR of an entry's bytes is the inverse S-box's value.
  [[nodiscard]] GPUCRYPTFS_DEVICE Block last_round(const Block& state, Block key) const {
    using lanes::permute_bytes;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      uint32_t halves[2];
#pragma unroll
      for (unsigned row = 0; row < 4; row += 2) {
        const uint32_t even = tables_.look_up(0, Rounds::source(state, i, row), row);
        const uint32_t odd = tables_.look_up(0, Rounds::source(state, i, row + 1), row + 1);
        halves[row / 2] = permute_bytes(even, odd, 0x5140) ^ permute_bytes(even, odd, 0x7362);
      }
      key.word[i] ^= permute_bytes(halves[0], halves[1], 0x5410) ^ permute_bytes(halves[0], halves[1], 0x7632);
    }
    return key;
  }

  Rounds tables_;
  RoundKeys& keys_;
  unsigned key_words_;
};

}  // namespace gpucryptfs::aes
