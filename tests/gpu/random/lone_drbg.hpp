// One instance of the GPU's DRBG, from a seed of the test's choosing.
#pragma once

#include "gpu/random/ctr_drbg.hpp"
#include "gpu/runtime/device.hpp"

namespace gpucryptfs::rng {

struct LoneSeed {
  SeedWords words;
};

// A kernel's body, for one warp.
GPUCRYPTFS_DEVICE void make_two_requests(const LoneSeed& seed, uint8_t* output, unsigned request_size) {
  aes::Cipher<1>::fill_tables();
  CtrDrbg<1> drbg(*reinterpret_cast<aes::RoundKeys*>(lanes::shared_memory() + aes::kTableSize), seed.words);
  for (unsigned i = 0; i < 2; ++i) drbg.generate(output + i * request_size, request_size);
}

// Defined only in builds with CUDA.
void make_two_requests_on(const Device& device, const LoneSeed& seed, MutableBytes output);

}  // namespace gpucryptfs::rng
