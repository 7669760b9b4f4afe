// Data that a GPU encrypts wrongly is lost, and nobody would know until it is read. So the CPU repeats the last item of
// each batch, which catches a GPU or a build that is consistently wrong. Both functions then throw a GpuError.
#pragma once

#include "crypto/page_cipher.hpp"
#include "crypto/rsa.hpp"

namespace gpucryptfs {

// The other arguments are those of the call that the GPU has just served.
void spot_check_pages(PageCipher& cpu, std::span<const PageRun> runs, ByteView ivs);
// One wrong wrap would cost a whole file, so the GPU also repeats all the other items, each in another place.
void spot_check_rsa(RsaEngine& gpu, RsaEngine& cpu, const RsaPublicKey& key, ByteView inputs, ByteView outputs);

}  // namespace gpucryptfs
