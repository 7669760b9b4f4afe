// Launches of the generator's deterministic kernels. Defined only in builds with CUDA.
#pragma once

#include "gpu/random/seeding.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs::rng {

class Kernels {
 public:
  // Uses no more shared memory than `shared_limit` or the GPU allows.
  Kernels(const Device& device, size_t shared_limit);

  // As many instances as run at once.
  [[nodiscard]] unsigned most_instances() const;

  // The pointers are as the GPU sees them. See test_rows, make_seed and write_output.
  static void enqueue_seeding(Stream& stream, Round* round, SeedExchange* exchange);
  void enqueue_output(Stream& stream, const Hash* seed, const Split& split, uint8_t* output) const;

 private:
  unsigned multiprocessors_;
  unsigned tables_;
};

}  // namespace gpucryptfs::rng
