#pragma once

#include <memory>

#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

// The OpenSSL twin. It works on the calling thread.
std::unique_ptr<PageCipher> make_cpu_page_cipher();

}  // namespace gpucryptfs
