// The generator's deterministic part on OpenSSL, against which the card is checked.
#pragma once

#include "common/secret.hpp"
#include "crypto/generator_sizes.hpp"

namespace gpucryptfs::rng {

// kConditionedSize bytes from a round of samples.
Bytes condition_on_cpu(ByteView samples);

// Instantiates a CTR_DRBG with 48 bytes, and fills `output` with requests of `request_size` and a last, shorter one.
void ctr_drbg_on_cpu(ByteView seed, size_t request_size, MutableBytes output);

// What one launch writes.
void output_on_cpu(ByteView salt, ByteView conditioned, const Split& split, MutableBytes output);

}  // namespace gpucryptfs::rng
