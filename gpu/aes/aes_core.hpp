// The AES cipher, one block a lane, in time that depends on no secret (round_tables.hpp). All lanes of a warp call each
// function together.
#pragma once

#include "gpu/aes/key_schedule.hpp"

namespace gpucryptfs::aes {

template <unsigned Tables>
class Cipher {
 public:
  // The whole thread block calls this first. It ends with a barrier.
  static GPUCRYPTFS_DEVICE void fill_tables() { RoundTables<Tables, 1>::fill(kFirstTable); }

  // `keys` is shared memory: this warp's own for set_key, this lane's own for set_lane_key.
  GPUCRYPTFS_DEVICE explicit Cipher(RoundKeys& keys, unsigned key_words = kKeyWords)
      : keys_(keys), key_words_(key_words) {}

  // All lanes pass the same key.
  GPUCRYPTFS_DEVICE void set_key(const Key& key) { expand(key, lanes::lane_index() == 0); }
  GPUCRYPTFS_DEVICE void set_lane_key(const Key& key) { expand(key, true); }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block encrypt(const Block& input) const {
    Block state[] = {input};
    encrypt_in_place(state);
    return state[0];
  }

  // Several blocks at once share their reads of the round keys.
  template <unsigned Count>
  GPUCRYPTFS_DEVICE void encrypt_in_place(Block (&states)[Count]) const {
    add_first_key(states);
    finish(states, 1);
  }

  template <unsigned Count>
  GPUCRYPTFS_DEVICE void add_first_key(Block (&states)[Count]) const {
    const Block key = keys_.round[0];
#pragma unroll
    for (Block& state : states) state = state ^ key;
  }

  // Runs that round and all after it.
  template <unsigned Count>
  GPUCRYPTFS_DEVICE void finish(Block (&states)[Count], unsigned round) const {
#pragma unroll 1
    for (; round < rounds_for(key_words_); ++round) {
      const Block key = keys_.round[round];
#pragma unroll
      for (Block& state : states) state = tables_.middle_round(state, key);
    }
    const Block key = keys_.round[round];
#pragma unroll
    for (Block& state : states) state = last_round(state, key);
  }

  // Counter blocks that differ only in their last word share three quarters of the first round.
  struct CounterStart {
    Block first_round;  // Less the last word's part.
    uint32_t last_key_word;
  };

  [[nodiscard]] GPUCRYPTFS_DEVICE CounterStart start_counting(const Block& counter) const {
    const Block key = keys_.round[0];
    const Block state = counter ^ key;
    return {tables_.middle_round(state, keys_.round[1]) ^ part_of_column(state.word[3], 3), key.word[3]};
  }

  // Encrypts the blocks that end with these big-endian counts.
  template <unsigned Count>
  GPUCRYPTFS_DEVICE void encrypt_counters(const CounterStart& start, const uint32_t (&counts)[Count],
                                          Block (&output)[Count]) const {
#pragma unroll
    for (unsigned i = 0; i < Count; ++i) {
      output[i] = start.first_round ^ part_of_column(lanes::swap_bytes(counts[i]) ^ start.last_key_word, 3);
    }
    finish(output, 2);
  }

  // The 256 blocks that differ only in their last byte share 27 of the first two rounds' 32 look-ups.
  struct CounterGroup {
    Block second_round;     // Less the first column's part.
    uint32_t first_column;  // Of the first round, less the last byte's term.
  };
  static constexpr unsigned kRoundAfterGroup = 3;

  [[nodiscard]] GPUCRYPTFS_DEVICE CounterGroup group_of(const Block& counter) const {
    const Block state = counter ^ keys_.round[0];
    const Block first = tables_.middle_round(state, keys_.round[1]);
    return {tables_.middle_round(first, keys_.round[2]) ^ part_of_column(first.word[0], 0),
            first.word[0] ^ tables_.term(state.word[3], 3)};
  }

  // The state of the member whose last byte is the lowest of `count`, for finish(..., kRoundAfterGroup).
  [[nodiscard]] GPUCRYPTFS_DEVICE Block member_of(const CounterGroup& group, uint32_t count) const {
    const uint32_t column = group.first_column ^ tables_.term(count << 24 ^ keys_.round[0].word[3], 3);
    return group.second_round ^ part_of_column(column, 0);
  }

 private:
  GPUCRYPTFS_DEVICE void expand(const Key& key, bool writes) {
    expand_key(key, key_words_, keys_, writes, [this](uint32_t word) { return substitute(word, word, word, word); });
  }

  // What one column adds to the result of a middle round.
  [[nodiscard]] GPUCRYPTFS_DEVICE Block part_of_column(uint32_t word, unsigned column) const {
    Block part{};
#pragma unroll
    for (unsigned row = 0; row < 4; ++row) part.word[(column + 4 - row) % 4] = tables_.term(word, row);
    return part;
  }

  // The S-box values of byte 0 of the first word, byte 1 of the second, and so on. They are byte 1 of the first table.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t substitute(uint32_t a, uint32_t b, uint32_t c, uint32_t d) const {
    const uint32_t low = lanes::permute_bytes(tables_.look_up(0, a, 0), tables_.look_up(0, b, 1), 0x51);
    const uint32_t high = lanes::permute_bytes(tables_.look_up(0, c, 2), tables_.look_up(0, d, 3), 0x51);
    return lanes::permute_bytes(low, high, 0x5410);
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block last_round(const Block& state, Block key) const {
    const auto& word = state.word;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      key.word[i] ^= substitute(word[i], word[(i + 1) % 4], word[(i + 2) % 4], word[(i + 3) % 4]);
    }
    return key;
  }

  RoundTables<Tables, 1> tables_;
  RoundKeys& keys_;
  unsigned key_words_;
};

}  // namespace gpucryptfs::aes
