// Which kernels serve each size of key.
#pragma once

#include <tuple>

#include "gpu/bignum/double_arithmetic.hpp"
#include "gpu/bignum/rsa_kernels.hpp"

namespace gpucryptfs::bignum {

// `Lanes` hold a number modulo a prime, and twice as many hold one modulo n. `Blocks` of the first kernel share a
// multiprocessor, which sets the registers that a thread may use.
template <unsigned Bits, unsigned Lanes, unsigned LimbBits, unsigned WindowBits, unsigned Blocks>
struct DoubleShape {
  static constexpr unsigned kBits = Bits;
  static constexpr unsigned kBlocks = Blocks;
  using Halves = RsaHalves<DoubleArithmetic<Bits / 2, Lanes, LimbBits>, WindowBits>;
  using Whole = RsaWhole<DoubleArithmetic<Bits, 2 * Lanes, LimbBits>>;
};

// For each size the shape for large batches comes first, then that for small ones.
using RsaShapes = std::tuple<DoubleShape<2048, 4, 24, 4, 4>, DoubleShape<2048, 16, 24, 4, 1>,
                             DoubleShape<3072, 4, 23, 4, 3>, DoubleShape<3072, 16, 24, 4, 1>,
                             DoubleShape<4096, 8, 24, 4, 4>, DoubleShape<4096, 16, 24, 4, 1>>;

}  // namespace gpucryptfs::bignum
