// AES's rounds by T-tables in shared memory, one block a lane.
//
// Each table entry fills a row of all 32 banks, and a lane reads only its own bank's copy, as one 32-bit word. So no
// key and no data can make two lanes conflict. All lanes of a warp call each function together.
#pragma once

#include "gpu/aes/block.hpp"

namespace gpucryptfs::aes {

inline constexpr unsigned kTableRowSize = 4 * lanes::kWarpSize;
inline constexpr unsigned kTableSize = 256 * kTableRowSize;

// For each byte, what it adds to its column after SubBytes and MixColumns, or after their inverses, when it lies in the
// first row. The lowest byte is the first row's. FIPS 197, 5.1 and 5.3.
struct FirstTable {
  uint32_t entry[256];
};

constexpr uint32_t field_product(uint32_t left, uint32_t right) {
  uint32_t product = 0;
  for (; right != 0; right >>= 1, left = left << 1 ^ (left >> 7) * 0x11b) product ^= (right & 1) * left;
  return product;
}

constexpr FirstTable make_first_table(bool inverse_cipher) {
  // The powers of 3 are all the non-zero bytes, and 3^n has the inverse 3^(255 - n).
  uint8_t power[256] = {1};
  for (unsigned n = 1; n < 256; ++n) power[n] = field_product(power[n - 1], 3);
  uint8_t inverse[256] = {};
  for (unsigned n = 0; n < 255; ++n) inverse[power[n]] = power[255 - n];
  FirstTable table{};
  for (unsigned x = 0; x < 256; ++x) {
    uint32_t s = 0x63;
    for (int turn = 0; turn < 5; ++turn) s ^= std::rotl(inverse[x], turn);
    if (inverse_cipher) {
      table.entry[s] =
          field_product(x, 14) | field_product(x, 9) << 8 | field_product(x, 13) << 16 | field_product(x, 11) << 24;
    } else {
      table.entry[x] = field_product(s, 2) | s << 8 | s << 16 | field_product(s, 3) << 24;
    }
  }
  return table;
}

GPUCRYPTFS_DEVICE_TABLE FirstTable kFirstTable = make_first_table(false);
GPUCRYPTFS_DEVICE_TABLE FirstTable kFirstInverseTable = make_first_table(true);

GPUCRYPTFS_DEVICE uint32_t rotate_bytes_left(uint32_t word, unsigned bytes) {
  return lanes::funnel_left(word, word, 8 * bytes);
}

// The four T-tables are rotations of one another. `Tables` of them lie at the start of shared memory, and the others
// are made up by rotating. Each row takes its byte from `Shift` columns further on than the row before: 1 for the
// cipher and 3 for its inverse.
template <unsigned Tables, unsigned Shift>
class RoundTables {
  static_assert(Tables == 1 || Tables == 2 || Tables == 4);

 public:
  // The whole thread block calls this first. It ends with a barrier.
  static GPUCRYPTFS_DEVICE void fill(const FirstTable& first_table) {
    constexpr unsigned kBlocksPerTable = kTableSize / kBlockSize;
    auto* tables = reinterpret_cast<Block*>(lanes::shared_memory());
#pragma unroll 4
    for (unsigned i = lanes::thread_index(); i < kBlocksPerTable; i += lanes::block_size()) {
      const uint32_t first = first_table.entry[i / (kTableRowSize / kBlockSize)];
#pragma unroll
      for (unsigned table = 0; table < Tables; ++table) {
        const uint32_t entry = rotate_bytes_left(first, table);
        tables[table * kBlocksPerTable + i] = {{entry, entry, entry, entry}};
      }
    }
    lanes::sync_block();
  }

  // One dot product picks the byte, scales it to its row and adds the lane's bank. It runs in the multiplier, which
  // leaves the logic unit to the XORs.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t look_up(unsigned table, uint32_t word, unsigned byte) const {
    const uint32_t address = lanes::dot_bytes(word, kTableRowSize << (8 * byte), own_bank_);
    return lanes::secret_lookup(static_cast<const uint32_t*>(lanes::shared_at(address + table * kTableSize)));
  }

  // What the byte in that row of `word` adds to its column.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t term(uint32_t word, unsigned row) const {
    return rotate_bytes_left(look_up(row % Tables, word, row), row - row % Tables);
  }

  // The column that gives that row of column `to` its byte.
  static GPUCRYPTFS_DEVICE uint32_t source(const Block& state, unsigned to, unsigned row) {
    return state.word[(to + row * Shift) % 4];
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block middle_round(const Block& state, Block key) const {
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const uint32_t third = source(state, i, 2);
      const uint32_t fourth = source(state, i, 3);
      const uint32_t lower_rows = Tables == 2 ? rotate_bytes_left(look_up(0, third, 2) ^ look_up(1, fourth, 3), 2)
                                              : term(third, 2) ^ term(fourth, 3);
      key.word[i] ^= term(state.word[i], 0) ^ term(source(state, i, 1), 1) ^ lower_rows;
    }
    return key;
  }

 private:
  // The address of this lane's copy of the first entry.
  uint32_t own_bank_ = lanes::shared_start() + 4 * lanes::lane_index();
};

}  // namespace gpucryptfs::aes
