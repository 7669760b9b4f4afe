// The sizes that the residue number system offers. They share its three kernels, and differ only in the room that the
// host sets aside. A shape's `run` hands each kernel to a runner: the GPU, or an emulator.
#pragma once

#include <tuple>

#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/rns/rns_kernels.hpp"

namespace gpucryptfs::bignum {

constexpr KernelTraits rns_traits(unsigned bits, unsigned threads_per_item) {
  return {.backend = RsaBackend::rns,
          .bits = bits,
          .threads_per_item = threads_per_item,
          .table_bytes_per_thread = kRnsTableBytesPerThread,
          .resident_blocks = 8};
}

template <unsigned Bits>
struct RnsRsaShape {
  static constexpr KernelTraits kTraits = rns_traits(Bits, 2 * channel_threads_for(Bits / 2));

  template <typename Runner>
  static void run(const Runner& runner, const RsaJob& job) {
    if (job.crt_values != nullptr) {
      runner.template run_channels<RnsRsaHalves>(2 * job.count, channel_threads_for(4 * job.size), job);
    }
    runner.template run_channels<RnsRsaWhole>(job.count, channel_threads_for(8 * job.size), job);
  }
};

template <unsigned Bits>
struct RnsModularShape {
  using Body = RnsModularKernel;
  static constexpr KernelTraits kTraits = rns_traits(Bits, channel_threads_for(Bits));

  template <typename Runner>
  static void run(const Runner& runner, const ModularJob& job) {
    runner.template run_channels<Body>(job.count, channel_threads_for(job.bits), RnsModularJob{job, Bits / 8});
  }
};

using RnsRsaShapes = std::tuple<RnsRsaShape<3072>, RnsRsaShape<5120>, RnsRsaShape<8192>>;
using RnsModularShapes =
    std::tuple<RnsModularShape<2048>, RnsModularShape<4096>, RnsModularShape<8192>, RnsModularShape<kMostRnsBits>>;

}  // namespace gpucryptfs::bignum
