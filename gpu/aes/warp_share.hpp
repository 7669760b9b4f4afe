// A warp's share of a kernel's work and of its shared memory.
#pragma once

#include "gpu/aes/block.hpp"

namespace gpucryptfs::aes {

struct Share {
  unsigned first;
  unsigned end;
};

// Warps take equal shares of neighbouring items. Numbering them across the blocks first spreads the larger shares over
// the multiprocessors.
GPUCRYPTFS_DEVICE Share share_of(unsigned items) {
  const unsigned warps = lanes::block_count() * (lanes::block_size() / lanes::kWarpSize);
  const unsigned warp = lanes::warp_index() * lanes::block_count() + lanes::block_index();
  const unsigned share = items / warps;
  const unsigned spare = items % warps;
  const unsigned first = warp * share + (warp < spare ? warp : spare);
  return {first, first + share + (warp < spare ? 1 : 0)};
}

// Workspaces follow the tables, one for each warp.
template <typename Workspace>
GPUCRYPTFS_DEVICE Workspace& own_workspace(size_t tables_size) {
  return reinterpret_cast<Workspace*>(lanes::shared_memory() + tables_size)[lanes::warp_index()];
}

// The next kernel to run here, anyone's, finds shared memory as this one leaves it.
template <typename Workspace>
GPUCRYPTFS_DEVICE void wipe_workspace(Workspace& workspace) {
  static_assert(sizeof(Workspace) % kBlockSize == 0);
  lanes::sync_warp();
  for (unsigned i = lanes::lane_index(); i < sizeof(Workspace) / kBlockSize; i += lanes::kWarpSize) {
    reinterpret_cast<Block*>(&workspace)[i] = {};
  }
}

}  // namespace gpucryptfs::aes
