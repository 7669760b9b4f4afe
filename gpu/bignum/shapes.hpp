// Which kernels serve each size. A shape's `run` hands each of its kernels to a runner: the GPU, or an emulator.
#pragma once

#include <tuple>

#include "gpu/bignum/double_arithmetic.hpp"
#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/bignum/modular_kernels.hpp"
#include "gpu/bignum/wide_double_arithmetic.hpp"

namespace gpucryptfs::bignum {

// `Half` works modulo a prime and `Whole` modulo n. `Blocks` of the first kernel share a multiprocessor, which sets
// the registers that a thread may use. Above 4096 bits, one shape serves several sizes.
template <RsaBackend Backend, typename Half, typename Whole, typename Method, unsigned Blocks, unsigned SmallBatch = 0>
struct RsaShape {
  static_assert(Whole::kBits == 2 * Half::kBits);
  using Halves = RsaHalves<Half, Method>;
  static constexpr KernelTraits kTraits{.backend = Backend,
                                        .least_bits = Whole::kBits > 4096 ? 5120 : Whole::kBits,
                                        .bits = Whole::kBits,
                                        .radix_bits = Whole::kRadixBits,
                                        .threads_per_item = Halves::kThreadsPerItem,
                                        .table_bytes_per_thread = Halves::kTableBytesPerThread,
                                        .blocks_together = Halves::kBlocksTogether,
                                        .resident_blocks = Blocks,
                                        .small_batch = SmallBatch};

  template <typename Runner>
  static void run(const Runner& runner, const RsaJob& job) {
    if (job.crt_values != nullptr) runner.template run<Halves, Blocks>(job);
    runner.template run<RsaWhole<Whole>, 1>(job);
  }

  template <typename Runner>
  static void add_to(KernelCatalog& catalog) {
    catalog.rsa.push_back({kTraits, [](Stream& stream, const RsaJob& job) { run(Runner{stream}, job); }});
  }
};

template <RsaBackend Backend, typename Arithmetic, template <typename> typename Kernel = ModularKernel>
struct ModularShape {
  using Body = Kernel<Arithmetic>;
  static constexpr KernelTraits kTraits{.backend = Backend,
                                        .bits = Arithmetic::kBits,
                                        .threads_per_item = Body::kThreadsPerItem,
                                        .table_bytes_per_thread = Body::kTableBytesPerThread,
                                        .resident_blocks = 3};

  template <typename Runner>
  static void run(const Runner& runner, const ModularJob& job) {
    runner.template run<Body, 2>(job);
  }

  template <typename Runner>
  static void add_to(KernelCatalog& catalog) {
    catalog.modular.push_back(
        {kTraits, Body::kOperations, [](Stream& stream, const ModularJob& job) { run(Runner{stream}, job); }});
  }
};

// No shape may spill registers, since nothing wipes the stack: `tools/scripts/check stack` tells.

// The shapes were timed on an H200. The fewest lanes whose limbs fit in registers win, since each row costs a lane
// some 20 instructions beside its products. Two blocks keep a multiprocessor as busy as three or four. 3-bit windows
// lost 5%, and 5-bit ones gained nothing.

// Twice the lanes lost 16% at 2048 and at 4096 bits.
template <unsigned Bits, unsigned Lanes, unsigned WholeLanes>
using Double52Shape = RsaShape<RsaBackend::double52, WideDoubleArithmetic<Bits / 2, Lanes>,
                               WideDoubleArithmetic<Bits, WholeLanes>, InlinedWindows<4>, 2>;
using Double52Shapes = std::tuple<Double52Shape<2048, 2, 4>, Double52Shape<3072, 2, 8>, Double52Shape<4096, 4, 8>>;

// This shape has the teams and the second kernel of double52. With three blocks it spilled registers, and lost more
// than a quarter. A shorter loop for products gained 2%, but spilled in the code for the A100 and the B200.
using TensorShapes = std::tuple<RsaShape<RsaBackend::tensor, WideDoubleArithmetic<1536, 2>,
                                         WideDoubleArithmetic<3072, 8>, MatrixWindows<4, 1536>, 2>>;

// Twice the lanes lost 4% at 2048 bits and 8% at 4096.
template <unsigned Bits, unsigned Lanes>
using Double23Shape = RsaShape<RsaBackend::double23, DoubleArithmetic<Bits / 2, Lanes, 23>,
                               DoubleArithmetic<Bits, 2 * Lanes, 23>, FixedWindows<4>, 2>;
using Double23Shapes = std::tuple<Double23Shape<2048, 2>, Double23Shape<3072, 4>, Double23Shape<4096, 4>>;

// Twice the lanes lost 8% at 3072 bits and 18% at 4096. Right to left beats double52 up to the batches given here, and
// on doubles it was no faster. Large and small batches share the second kernel.
template <unsigned Bits, unsigned Lanes, typename Method, unsigned Blocks, unsigned SmallBatch = 0>
using IntegerShape = RsaShape<RsaBackend::int32, IntegerArithmetic<Bits / 2, Lanes>,
                              IntegerArithmetic<Bits, (Bits > 4096 ? 32 : 16)>, Method, Blocks, SmallBatch>;
using IntegerShapes = std::tuple<IntegerShape<2048, 2, FixedWindows<4>, 2>, IntegerShape<3072, 2, FixedWindows<4>, 2>,
                                 IntegerShape<4096, 4, FixedWindows<4>, 2>, IntegerShape<8192, 8, FixedWindows<4>, 2>,
                                 IntegerShape<2048, 16, RightToLeft, 3, 6>, IntegerShape<3072, 16, RightToLeft, 4, 8>,
                                 IntegerShape<4096, 16, RightToLeft, 2, 4>, IntegerShape<8192, 16, RightToLeft, 2, 4>>;

// A modulus takes the smallest of these that holds it.
using DoubleModularShapes = std::tuple<ModularShape<RsaBackend::double52, WideDoubleArithmetic<1024, 4>>,
                                       ModularShape<RsaBackend::double52, WideDoubleArithmetic<2048, 8>>,
                                       ModularShape<RsaBackend::double52, WideDoubleArithmetic<4096, 16>>,
                                       ModularShape<RsaBackend::double23, DoubleArithmetic<2048, 16, 24>>,
                                       ModularShape<RsaBackend::double23, DoubleArithmetic<4096, 32, 24>>>;
using IntegerModularShapes = std::tuple<ModularShape<RsaBackend::int32, IntegerArithmetic<1024, 8>>,
                                        ModularShape<RsaBackend::int32, IntegerArithmetic<2048, 16>>,
                                        ModularShape<RsaBackend::int32, IntegerArithmetic<4096, 32>>,
                                        ModularShape<RsaBackend::int32, IntegerArithmetic<8192, 32>>,
                                        ModularShape<RsaBackend::int32, IntegerArithmetic<1024, 8>, InversionKernel>,
                                        ModularShape<RsaBackend::int32, IntegerArithmetic<4096, 16>, InversionKernel>,
                                        ModularShape<RsaBackend::int32, IntegerArithmetic<16128, 32>, InversionKernel>>;

}  // namespace gpucryptfs::bignum
