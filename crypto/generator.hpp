// The random generator's dimensions, and its deterministic part on the CPU, against which the GPU is checked.
#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs::rng {

// A round of noise is one launch: a row of one-byte samples from each warp.
inline constexpr unsigned kRows = 160;
inline constexpr unsigned kRowSize = 1024;
inline constexpr unsigned kRoundSize = kRows * kRowSize;

// In bits of min-entropy. It must be at most half of the lowest estimate: see docs/random.md.
inline constexpr double kCreditPerSample = 0.25;

// Each row is conditioned to one AES block, which has full entropy if 64 bits more went in (SP 800-90C).
inline constexpr unsigned kConditionedSize = kRows * 16;
static_assert(kRowSize * kCreditPerSample >= 128 + 64);

// SP 800-90A's limit for one request, 2^19 bits.
inline constexpr unsigned kRequestSize = 64 * kKiB;

// A seed serves this many bytes at most.
inline constexpr size_t kBytesPerSeed = 2 * kGiB;

// One launch's output is split among instances of the DRBG, which are numbered within their seed.
struct Split {
  static constexpr unsigned kShareUnit = 4 * kKiB;

  constexpr Split(size_t total_size, unsigned most_instances, uint32_t first)
      : size(total_size),
        share(round_up(divide_rounding_up(total_size, most_instances), kShareUnit)),
        first_instance(first),
        instances(static_cast<uint32_t>(divide_rounding_up(total_size, share))) {}

  size_t size;   // Not zero.
  size_t share;  // Consecutive bytes for each instance. The last may have fewer.
  uint32_t first_instance;
  uint32_t instances;
};

// kConditionedSize bytes from a round of samples.
Bytes condition_on_cpu(ByteView samples);

// Instantiates a CTR_DRBG with 48 bytes, and fills `output` with requests of `request_size` and a last, shorter one.
void ctr_drbg_on_cpu(ByteView seed, size_t request_size, MutableBytes output);

// What one launch writes.
void output_on_cpu(ByteView salt, ByteView conditioned, const Split& split, MutableBytes output);

}  // namespace gpucryptfs::rng
