// What a card encrypts wrongly is lost for good, and nobody would know until it is read. So the CPU repeats the last
// item of each batch. That catches a card or a build that is wrong throughout, not a lone fault. Both throw a GpuError.
#pragma once

#include "gpu/aes/page_cipher.hpp"
#include "gpu/bignum/rsa.hpp"

namespace gpucryptfs {

// The other arguments are those of the call that the card has just served.
void spot_check_pages(PageCipher& cpu, std::span<const PageRun> runs, ByteView ivs);
void spot_check_rsa(RsaEngine& cpu, const RsaPublicKey& key, ByteView inputs, ByteView outputs);

}  // namespace gpucryptfs
