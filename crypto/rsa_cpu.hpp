// RSA by OpenSSL, for 2048 to 8192 bits in steps of 1024. A batch runs on the calling thread.
#pragma once

#include "crypto/page_cipher.hpp"
#include "crypto/rsa.hpp"

namespace gpucryptfs {

// `cipher` seals and unseals keys, and must outlive the result.
std::unique_ptr<RsaEngine> make_cpu_rsa(PageCipher& cipher);

}  // namespace gpucryptfs
