// The compiled RSA kernels. Defined only in builds with CUDA.
#pragma once

#include "gpu/bignum/rsa_job.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

// One shape of rsa_shapes.hpp.
struct RsaLauncher {
  size_t bits;
  unsigned threads_per_item;
  size_t table_bytes_per_thread;
  // How many blocks of the private operation a multiprocessor should be given at once.
  unsigned resident_blocks;
  // Queues the job's kernels.
  void (*launch)(Stream& stream, const RsaJob& job);
};

// In the order of RsaShapes.
std::span<const RsaLauncher> rsa_launchers();

}  // namespace gpucryptfs
