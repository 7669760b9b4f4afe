// GHASH of the page in a warp's workspace, in two forms. All lanes call each function together, with the same
// arguments.
//
// GHASH's input has the shape of a stored page, with zeros for the prefix (leading zeros leave a hash as it is), the
// page number for the IV and the lengths for the tag. So slot s weighs H^(256 - s), whatever the prefix.
#pragma once

#include <type_traits>

#include "gpu/aes/matrix_products.hpp"
#include "gpu/aes/page_warp.hpp"

namespace gpucryptfs::aes {

GPUCRYPTFS_DEVICE Element iv_length_block() { return element_of(big_endian_pair(0, 8 * kPageIvSize)); }

// GHASH's input, slot by slot. Making one is a warp barrier.
class HashInput {
 public:
  GPUCRYPTFS_DEVICE HashInput(Workspace& workspace, const Block& lengths)
      : own_(workspace), iv_slot_(workspace.job.prefix_size / kBlockSize) {
    if (lanes::lane_index() == 0) {
      own_.zeros = {};
      own_.number = big_endian_pair(own_.job.number, 0);
      own_.lengths = lengths;
    }
    lanes::sync_warp();
  }

  GPUCRYPTFS_DEVICE Block operator[](unsigned slot) const {
    const Block* block = slot > iv_slot_ ? &own_.slot[slot] : &own_.zeros;
    if (slot == iv_slot_) block = &own_.number;
    if (slot == kTagSlot) block = &own_.lengths;
    return *block;
  }

 private:
  Workspace& own_;
  unsigned iv_slot_;
};

// By integer multiplication. Lane n takes the slots n, n + 32, and so on.
class IntegerPageHash {
 public:
  GPUCRYPTFS_DEVICE explicit IntegerPageHash(Workspace& workspace) : own_(workspace) {}

  GPUCRYPTFS_DEVICE void set_key(const Element& hash_key) {
    own_.lane_weight[lanes::lane_index()] = descending_powers(hash_key).by_ones;
    if (lanes::lane_index() == 0) own_.iv_length_term = hash_key * iv_length_block();
    lanes::sync_warp();
  }

  // SP 800-38D's J0. It is secret, and so is where its last 32 bits wrap.
  [[nodiscard]] GPUCRYPTFS_DEVICE Block first_counter(const Block& iv) const {
    return block_of(element_of(iv) * own_.lane_weight[lanes::kWarpSize - 2] + own_.iv_length_term);
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block of_page(const Block& lengths) const {
    const HashInput input(own_, lengths);
    const Element row_weight = own_.lane_weight[0];
    Element sum = element_of(input[lanes::lane_index()]);
#pragma unroll 1
    for (unsigned row = lanes::kWarpSize; row < kSlots; row += lanes::kWarpSize) {
      sum = unrolled_product(sum, row_weight) + element_of(input[row + lanes::lane_index()]);
    }
    return block_of(sum_over_warp(sum * own_.lane_weight[lanes::lane_index()]));
  }

 private:
  Workspace& own_;
};

// The same on the tensor cores. Quad q sums the row of 32 slots from 32 q on, and then the rows' sums are weighed.
class MatrixPageHash {
 public:
  GPUCRYPTFS_DEVICE explicit MatrixPageHash(Workspace& workspace) : own_(workspace) {}

  GPUCRYPTFS_DEVICE void set_key(const Element& hash_key) {
    const unsigned lane = lanes::lane_index();
    const DescendingPowers powers = descending_powers(hash_key);
    own_.lane_weight[lane] = powers.by_ones;
    if (lane < kPageRows) own_.row_weight[lane] = powers.by_rows;
    lanes::sync_warp();
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block first_counter(const Block& iv) const {
    const Block length = big_endian_pair(0, 8 * kPageIvSize);
    uint32_t falling[1][2] = {};
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      if (lanes::lane_index() != i * lanes::kQuadSize) continue;
      falling[0][0] = lanes::swap_bytes(iv.word[i]);
      falling[0][1] = lanes::swap_bytes(length.word[i]);
    }
    const Element* last = &own_.lane_weight[lanes::kWarpSize - 2];
    return block_of(sum_of_products(falling, {last[0], last[1]}));
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Block of_page(const Block& lengths) const {
    const HashInput input(own_, lengths);
    const unsigned row_start = lanes::quad_index() * lanes::kWarpSize;
    // Odd quads read their two slots in the other order, which keeps them out of their neighbours' banks.
    const unsigned turned = lanes::quad_index() % 2 * lanes::kQuadSize;
    const uint32_t first_falling = turned == 0 ? 0x0123 : 0x4567;
    QuadSums<4> sums;
#pragma unroll 1
    for (unsigned done = 0; done < lanes::kWarpSize; done += 2 * lanes::kQuadSize) {
      const unsigned place = done + lanes::place_in_quad();
      const Block one = input[row_start + place + turned];
      const Block other = input[row_start + place + lanes::kQuadSize - turned];
      uint32_t falling[4][2];
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        falling[i][0] = lanes::permute_bytes(one.word[i], other.word[i], first_falling);
        falling[i][1] = lanes::permute_bytes(other.word[i], one.word[i], first_falling);
      }
      sums.add(falling, {own_.lane_weight[place], own_.lane_weight[place + lanes::kQuadSize]});
    }
    const Element* weights = &own_.row_weight[2 * lanes::place_in_quad()];
    return block_of(sum_of_products({{falling_word_of(sums.spread(0)), falling_word_of(sums.spread(1))}},
                                    {weights[0], weights[1]}));
  }

 private:
  Workspace& own_;
};

// Only GPUs with room for four tables are known to gain from the matrices.
template <unsigned Tables>
using PageHash = std::conditional_t<Tables == 4 && lanes::kHasBitMatrices, MatrixPageHash, IntegerPageHash>;

}  // namespace gpucryptfs::aes
