// The kernels that each back end offers, and the choice among them.
#pragma once

#include <functional>

#include "gpu/bignum/modular_job.hpp"
#include "gpu/bignum/rsa_backend.hpp"
#include "gpu/bignum/rsa_job.hpp"

namespace gpucryptfs {

class Device;
class Stream;

// What the host must know to choose a kernel and to find memory for it. Blocks have kRsaBlockSize threads.
struct KernelTraits {
  RsaBackend backend = RsaBackend::automatic;
  size_t least_bits = 0;
  size_t bits = 0;  // The most.
  // For RSA on limbs: Montgomery's radix modulo n is 2 to this power.
  unsigned radix_bits = 0;
  unsigned threads_per_item = 0;
  size_t table_bytes_per_thread = 0;
  // A launch has a multiple of this many blocks.
  unsigned blocks_together = 1;
  // How many blocks a multiprocessor should be given at once.
  unsigned resident_blocks = 1;
  // For a kernel that trades rate for latency: the most items for each multiprocessor at which it wins. Else zero.
  unsigned small_batch = 0;
};

// `launch` queues a job's kernels, from any thread. It may own constants on the GPU.
struct RsaLauncher : KernelTraits {
  std::function<void(Stream&, const RsaJob&)> launch;
};

struct ModularLauncher : KernelTraits {
  uint32_t operations = 0;  // Of bit_of.
  std::function<void(Stream&, const ModularJob&)> launch;
};

// A choice that no kernel can serve throws a usage error.
struct KernelCatalog {
  [[nodiscard]] const RsaLauncher& for_rsa(size_t bits, size_t count) const;
  [[nodiscard]] const ModularLauncher& for_modular(ModularOperation operation, size_t bits, size_t count) const;
  // Key generation has kernels of its own, on doubles and on integers.
  [[nodiscard]] bool makes_keys_with_doubles() const;

  RsaBackend wanted = RsaBackend::automatic;
  unsigned multiprocessors = 1;
  bool fast_doubles = false;
  std::vector<RsaLauncher> rsa;
  std::vector<ModularLauncher> modular;
};

// The kernels of every back end. It does no work on the GPU, which must outlive the result. Defined only in builds
// with CUDA.
KernelCatalog make_kernel_catalog(const Device& device, RsaBackend wanted);

// Its parts. Each adds the kernels of one CUDA file.
void add_double52_kernels(KernelCatalog& catalog);
void add_integer_kernels(KernelCatalog& catalog);
void add_double_modular_kernels(KernelCatalog& catalog);
void add_integer_modular_kernels(KernelCatalog& catalog);
void add_double23_kernels(KernelCatalog& catalog);
void add_rns_kernels(const Device& device, KernelCatalog& catalog);

}  // namespace gpucryptfs
