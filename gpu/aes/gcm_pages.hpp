// The body of the AES-256-GCM kernel. A warp takes one page at a time.
//
// A stored page is 256 slots of 16 bytes: the prefix, the IV, the data, the tag. GHASH's input has the same shape, with
// zeros for the prefix (leading zeros leave a hash as it is), the page number for the IV and the lengths for the tag.
// So slot s weighs H^(256 - s), whatever the prefix. Lane n takes slots n, n + 32, and so on.
//
// The page is worked on in shared memory. Its input is read once, so what is decrypted is what was checked, and plain
// data leaves only after the check.
#pragma once

#include "gpu/aes/aes_core.hpp"
#include "gpu/aes/ghash.hpp"
#include "gpu/aes/page_batch.hpp"
#include "gpu/aes/warp_copy.hpp"

namespace gpucryptfs::aes {

inline constexpr unsigned kSlots = kPageSize / kBlockSize;
inline constexpr unsigned kTagSlot = kSlots - 1;

// Each warp's share of shared memory, after the tables.
struct Workspace {
  Block slot[kSlots];
  RoundKeys keys;
  // Needed once a page, so not worth registers.
  Element iv_weight;       // H^2
  Element iv_length_term;  // H times the block that holds the IV's length
};

constexpr size_t gcm_shared_bytes(unsigned tables, unsigned warps) {
  return tables * kTableSize + warps * sizeof(Workspace);
}

// All lanes of a warp call each function together, with the same arguments.
template <unsigned Tables, Direction Way>
class GcmWarp {
 public:
  GPUCRYPTFS_DEVICE explicit GcmWarp(Workspace& workspace) : own_(workspace), cipher_(workspace.keys) {}

  GPUCRYPTFS_DEVICE void set_key(const Key& key) {
    cipher_.set_key(key);
    const Element hash_key = element_of(cipher_.encrypt({}));
    lane_weight_ = descending_powers(hash_key);
    row_weight_ = element_of_lane(lane_weight_, 0);
    if (lanes::lane_index() == lanes::kWarpSize - 2) {
      own_.iv_weight = lane_weight_;
      own_.iv_length_term = hash_key * element_of(big_endian_pair(0, 8 * kPageIvSize));
    }
    lanes::sync_warp();
  }

  GPUCRYPTFS_DEVICE void encrypt(const PageJob& job) {
    const unsigned iv_slot = job.prefix_size / kBlockSize;
    copy_blocks(&own_.slot[iv_slot + 1], job.plain, kTagSlot - iv_slot - 1);
    const Block tag = transform(job, job.iv);
    if (lanes::lane_index() == kTagLane) {
      own_.slot[iv_slot] = job.iv;
      own_.slot[kTagSlot] = tag;
    }
    copy_blocks(job.stored, &own_.slot[iv_slot], kSlots - iv_slot);
  }

  GPUCRYPTFS_DEVICE PageState decrypt(const PageJob& job) {
    const unsigned iv_slot = job.prefix_size / kBlockSize;
    copy_blocks(&own_.slot[iv_slot], job.stored, kSlots - iv_slot);
    PageState state = PageState::blank;
    if (!is_blank(iv_slot)) {
      const Block difference = transform(job, own_.slot[iv_slot]) ^ own_.slot[kTagSlot];
      const bool matches = (lanes::ballot(is_zero(difference)) >> kTagLane & 1) != 0;
      state = matches ? PageState::intact : PageState::damaged;
    }
    if (state != PageState::intact) {
      lanes::sync_warp();
      for (unsigned slot = lanes::lane_index(); slot < kSlots; slot += lanes::kWarpSize) own_.slot[slot] = {};
    }
    copy_blocks(job.plain, &own_.slot[iv_slot + 1], kTagSlot - iv_slot - 1);
    return state;
  }

 private:
  static constexpr unsigned kTagLane = kTagSlot % lanes::kWarpSize;
  static constexpr unsigned kRowsAtOnce = 2;

  // Stored bytes are public, so this may stop early.
  [[nodiscard]] GPUCRYPTFS_DEVICE bool is_blank(unsigned iv_slot) const {
    for (unsigned row = iv_slot; row < kSlots; row += lanes::kWarpSize) {
      const unsigned slot = row + lanes::lane_index();
      if (lanes::any(slot < kSlots && !is_zero(own_.slot[slot]))) return false;
    }
    return true;
  }

  // Applies the key stream to the data slots, and gives the right tag to kTagLane.
  GPUCRYPTFS_DEVICE Block transform(const PageJob& job, const Block& iv) {
    const unsigned iv_slot = job.prefix_size / kBlockSize;
    // SP 800-38D's J0. It is secret, and so is where its last 32 bits wrap.
    const Block first_counter = block_of(element_of(iv) * own_.iv_weight + own_.iv_length_term);
    const uint32_t first_count = lanes::swap_bytes(first_counter.word[3]);
    const auto start = cipher_.start_counting(first_counter);

    Element hash{};
    Block stream[kRowsAtOnce];
#pragma unroll 1
    for (unsigned row = 0; row < kSlots; row += kRowsAtOnce * lanes::kWarpSize) {
      uint32_t counts[kRowsAtOnce];
#pragma unroll
      for (unsigned i = 0; i < kRowsAtOnce; ++i) {
        const unsigned slot = row + i * lanes::kWarpSize + lanes::lane_index();
        counts[i] = first_count + (slot == kTagSlot ? 0 : slot - iv_slot);
      }
      cipher_.encrypt_counters(start, counts, stream);
#pragma unroll
      for (unsigned i = 0; i < kRowsAtOnce; ++i) {
        if (row + i != 0) hash = hash * row_weight_;
        hash = hash + element_of(transform_slot(job, row + i * lanes::kWarpSize + lanes::lane_index(), stream[i]));
      }
    }
    return block_of(sum_over_warp(hash * lane_weight_)) ^ stream[kRowsAtOnce - 1];
  }

  // Returns what the slot adds to GHASH's input.
  GPUCRYPTFS_DEVICE Block transform_slot(const PageJob& job, unsigned slot, const Block& stream) {
    const unsigned iv_slot = job.prefix_size / kBlockSize;
    if (slot < iv_slot) return {};
    if (slot == iv_slot) return big_endian_pair(job.number, 0);
    if (slot == kTagSlot) return big_endian_pair(8 * sizeof job.number, 8 * (kPageDataSize - job.prefix_size));
    const Block input = own_.slot[slot];
    const Block output = input ^ stream;
    own_.slot[slot] = output;
    return Way == Direction::encrypt ? output : input;
  }

  Workspace& own_;
  Cipher<Tables> cipher_;
  Element lane_weight_{};  // H^(32 - lane)
  Element row_weight_{};   // H^32
};

// Any grid will do, with gcm_shared_bytes for each block. Warps take equal shares of neighbouring pages.
template <unsigned Tables, Direction Way>
GPUCRYPTFS_DEVICE void gcm_pages(const PageBatch& batch) {
  Cipher<Tables>::fill_tables();
  Workspace& workspace =
      reinterpret_cast<Workspace*>(lanes::shared_memory() + Tables * kTableSize)[lanes::warp_index()];
  GcmWarp<Tables, Way> gcm(workspace);

  // Numbering the warps across the blocks first spreads the larger shares over the multiprocessors.
  const unsigned warps = lanes::block_count() * (lanes::block_size() / lanes::kWarpSize);
  const unsigned warp = lanes::warp_index() * lanes::block_count() + lanes::block_index();
  const unsigned share = batch.page_count / warps;
  const unsigned spare = batch.page_count % warps;
  const unsigned first = warp * share + (warp < spare ? warp : spare);
  const unsigned end = first + share + (warp < spare ? 1 : 0);

  uint32_t key_index = UINT32_MAX;
  for (unsigned page = first; page < end; ++page) {
    const PageJob job = batch.jobs[page];
    if (job.key_index != key_index) gcm.set_key(batch.keys[job.key_index]);
    key_index = job.key_index;
    if constexpr (Way == Direction::encrypt) {
      gcm.encrypt(job);
    } else {
      const PageState state = gcm.decrypt(job);
      if (lanes::lane_index() == 0) batch.states[page] = state;
    }
  }

  // The next kernel to run here, anyone's, finds shared memory as this one leaves it.
  for (unsigned i = lanes::lane_index(); i < sizeof workspace / kBlockSize; i += lanes::kWarpSize) {
    reinterpret_cast<Block*>(&workspace)[i] = {};
  }
}

}  // namespace gpucryptfs::aes
