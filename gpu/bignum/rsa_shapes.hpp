// Which kernels serve each size of key.
#pragma once

#include <tuple>

#include "gpu/bignum/double_arithmetic.hpp"
#include "gpu/bignum/kernel_catalog.hpp"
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

  template <typename Runner>
  static void add_to(KernelCatalog& catalog) {
    const KernelTraits traits{
        RsaBackend::double23, Bits, Bits, Halves::kThreadsPerItem, Halves::kTableBytesPerThread, Blocks,
        Lanes == 16 ? 8 : 0};
    catalog.rsa.push_back({traits, [](Stream& stream, const RsaJob& job) {
                             if (job.crt_values != nullptr) Runner::template run<Halves, Blocks>(stream, job);
                             Runner::template run<Whole, 1>(stream, job);
                           }});
  }
};

template <typename Runner, typename... Shapes>
void add_shapes(KernelCatalog& catalog, std::tuple<Shapes...> /*shapes*/) {
  (Shapes::template add_to<Runner>(catalog), ...);
}

// For each size the shape for large batches comes first, then that for small ones. A shape should not spill registers,
// since nothing wipes the stack: `nvcc -Xptxas -v` tells. On sm_90 none does; on sm_120 two kernels do.
//
// The first kernel alone on an H200, with 4-bit windows but for 16 lanes. Rates are thousands of items a second.
//
//   bits   lanes, limb bits, blocks: rate         ms for one item, by lanes
//   2048   2, 23, 2: 1124     4, 24, 4: 1079      2: 4.1     4: 2.6     16: 2.1
//   3072   4, 23, 3:  355     4, 23, 2:  350      4: 6.8                16: 4.4
//   4096   4, 23, 2:  160     8, 24, 3:  147      4: 13.9    8: 9.0     16: 8.0
//
// Three blocks of 3072 bits would spill on sm_120 too.
// 3-bit windows lose 6%. 5-bit ones gain 3% for a lone item, but in large batches double the memory and gain nothing.
using RsaShapes =
    std::tuple<DoubleShape<2048, 2, 23, 4, 2>, DoubleShape<2048, 16, 24, 5, 2>, DoubleShape<3072, 4, 23, 4, 2>,
               DoubleShape<3072, 16, 24, 5, 2>, DoubleShape<4096, 4, 23, 4, 2>, DoubleShape<4096, 16, 24, 5, 2>>;

}  // namespace gpucryptfs::bignum
