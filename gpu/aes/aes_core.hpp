// AES-256 by T-tables in shared memory, one block a lane.
//
// Each table entry fills a row of all 32 banks, and a lane reads only its own bank's copy, as one 32-bit word. So no
// key and no data can make two lanes conflict. All lanes of a warp call each function together.
#pragma once

#include "gpu/aes/block.hpp"

namespace gpucryptfs::aes {

inline constexpr unsigned kRounds = 14;
inline constexpr unsigned kTableRowSize = 4 * lanes::kWarpSize;
inline constexpr unsigned kTableSize = 256 * kTableRowSize;

struct RoundKeys {
  Block round[kRounds + 1];
};

// For each byte, its S-box value times the column (2, 1, 1, 3), lowest byte first. FIPS 197, 5.1.1 and 5.1.3.
struct FirstTable {
  uint32_t entry[256];
};

constexpr FirstTable make_first_table() {
  const auto doubled = [](uint8_t x) { return static_cast<uint8_t>(x << 1 ^ (x >> 7) * 0x1b); };
  // The powers of 3 are all the non-zero bytes, and 3^n has the inverse 3^(255 - n).
  uint8_t power[256] = {1};
  for (unsigned n = 1; n < 256; ++n) power[n] = power[n - 1] ^ doubled(power[n - 1]);
  uint8_t inverse[256] = {};
  for (unsigned n = 0; n < 255; ++n) inverse[power[n]] = power[255 - n];
  FirstTable table{};
  for (unsigned x = 0; x < 256; ++x) {
    uint32_t s = 0x63;
    for (int turn = 0; turn < 5; ++turn) s ^= std::rotl(inverse[x], turn);
    const uint32_t twice = doubled(s);
    table.entry[x] = twice | s << 8 | s << 16 | (twice ^ s) << 24;
  }
  return table;
}

GPUCRYPTFS_DEVICE_TABLE FirstTable kFirstTable = make_first_table();

GPUCRYPTFS_DEVICE uint32_t rotate_bytes_left(uint32_t word, unsigned bytes) {
  return lanes::funnel_left(word, word, 8 * bytes);
}

// The four T-tables are rotations of one another. `Tables` of them lie at the start of shared memory, and the others
// are made up by rotating.
template <unsigned Tables>
class Cipher {
  static_assert(Tables == 1 || Tables == 2 || Tables == 4);

 public:
  // The whole thread block calls this first. It ends with a barrier.
  static GPUCRYPTFS_DEVICE void fill_tables() {
    constexpr unsigned kBlocksPerTable = kTableSize / kBlockSize;
    auto* tables = reinterpret_cast<Block*>(lanes::shared_memory());
#pragma unroll 4
    for (unsigned i = lanes::thread_index(); i < kBlocksPerTable; i += lanes::block_size()) {
      const uint32_t first = kFirstTable.entry[i / (kTableRowSize / kBlockSize)];
#pragma unroll
      for (unsigned table = 0; table < Tables; ++table) {
        const uint32_t entry = rotate_bytes_left(first, table);
        tables[table * kBlocksPerTable + i] = {{entry, entry, entry, entry}};
      }
    }
    lanes::sync_block();
  }

  // `keys` is this warp's own shared memory.
  GPUCRYPTFS_DEVICE explicit Cipher(RoundKeys& keys)
      : keys_(keys), own_bank_(lanes::shared_start() + 4 * lanes::lane_index()) {}

  // All lanes pass the same key.
  GPUCRYPTFS_DEVICE void set_key(const Key& key) {
    Block older = key.half[0];
    Block newer = key.half[1];
    lanes::sync_warp();
#pragma unroll 1
    for (unsigned round = 0; round <= kRounds; ++round) {
      if (lanes::lane_index() == 0) keys_.round[round] = older;
      const uint32_t last = newer.word[3];
      uint32_t word = substitute(last, last, last, last);
      if (round % 2 == 0) word = rotate_bytes_left(word, 3) ^ 1U << (round / 2);
      Block next{};
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) next.word[i] = word ^= older.word[i];
      older = newer;
      newer = next;
    }
    lanes::sync_warp();
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block encrypt(const Block& input) const {
    Block state = input ^ keys_.round[0];
#pragma unroll 1
    for (unsigned round = 1; round < kRounds; ++round) state = middle_round(state, keys_.round[round]);
    return last_round(state, keys_.round[kRounds]);
  }

  // Counter blocks that differ only in their last word share three quarters of the first round.
  struct CounterStart {
    Block first_round;  // Less the last word's part.
    uint32_t last_key_word;
  };

  [[nodiscard]] GPUCRYPTFS_DEVICE CounterStart start_counting(const Block& counter) const {
    const Block key = keys_.round[0];
    const Block state = counter ^ key;
    return {middle_round(state, keys_.round[1]) ^ part_of_last_word(state.word[3]), key.word[3]};
  }

  // Encrypts the blocks that end with these big-endian counts. Several at once share their reads of the round keys.
  template <unsigned Count>
  GPUCRYPTFS_DEVICE void encrypt_counters(const CounterStart& start, const uint32_t (&counts)[Count],
                                          Block (&output)[Count]) const {
#pragma unroll
    for (unsigned i = 0; i < Count; ++i) {
      output[i] = start.first_round ^ part_of_last_word(lanes::swap_bytes(counts[i]) ^ start.last_key_word);
    }
#pragma unroll
    for (unsigned round = 2; round <= kRounds; ++round) {
      const Block key = keys_.round[round];
#pragma unroll
      for (Block& state : output) state = round < kRounds ? middle_round(state, key) : last_round(state, key);
    }
  }

 private:
  // One dot product picks the byte, scales it to its row and adds the lane's bank. It runs in the multiplier, which
  // leaves the logic unit to the XORs.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t look_up(unsigned table, uint32_t word, unsigned byte) const {
    const uint32_t address = lanes::dot_bytes(word, kTableRowSize << (8 * byte), own_bank_);
    return lanes::secret_lookup(static_cast<const uint32_t*>(lanes::shared_at(address + table * kTableSize)));
  }

  // What the byte in that row of `word` adds to its column after MixColumns.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t term(uint32_t word, unsigned row) const {
    return rotate_bytes_left(look_up(row % Tables, word, row), row - row % Tables);
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block part_of_last_word(uint32_t word) const {
    return {{term(word, 3), term(word, 2), term(word, 1), term(word, 0)}};
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block middle_round(const Block& state, Block key) const {
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const uint32_t third = state.word[(i + 2) % 4];
      const uint32_t fourth = state.word[(i + 3) % 4];
      const uint32_t lower_rows = Tables == 2 ? rotate_bytes_left(look_up(0, third, 2) ^ look_up(1, fourth, 3), 2)
                                              : term(third, 2) ^ term(fourth, 3);
      key.word[i] ^= term(state.word[i], 0) ^ term(state.word[(i + 1) % 4], 1) ^ lower_rows;
    }
    return key;
  }

  // The S-box values of byte 0 of the first word, byte 1 of the second, and so on. They are byte 1 of the first table.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t substitute(uint32_t a, uint32_t b, uint32_t c, uint32_t d) const {
    const uint32_t low = lanes::permute_bytes(look_up(0, a, 0), look_up(0, b, 1), 0x51);
    const uint32_t high = lanes::permute_bytes(look_up(0, c, 2), look_up(0, d, 3), 0x51);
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

  RoundKeys& keys_;
  uint32_t own_bank_;  // The address of this lane's copy of the first entry.
};

}  // namespace gpucryptfs::aes
