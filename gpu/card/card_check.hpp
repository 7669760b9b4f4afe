#pragma once

#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

// The CPU cannot spot-check pages whose plain side it never sees. So a cipher with that side on the card must first
// decrypt and encrypt throwaway pages of each mode as the CPU does. Throws a GpuError if it does not.
// `stored` and `plain` are memory that it can use, for kCardCheckPages.
inline constexpr size_t kCardCheckPages = 3;
void check_against_cpu(PageCipher& cipher, uint8_t* stored, uint8_t* plain);

}  // namespace gpucryptfs
