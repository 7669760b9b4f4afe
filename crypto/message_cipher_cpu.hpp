#pragma once

#include <memory>

#include "crypto/message_cipher.hpp"

namespace gpucryptfs {

// The OpenSSL twin. It works on the calling thread.
std::unique_ptr<MessageCipher> make_cpu_message_cipher();

}  // namespace gpucryptfs
