#pragma once

#include <atomic>

#include "crypto/message_cipher.hpp"

namespace gpucryptfs {

// The plain bytes that one side has encrypted and decrypted. Thread-safe.
struct BytesDone {
  void add(aes::Direction direction, uint64_t size) {
    (direction == aes::Direction::encrypt ? encrypted : decrypted) += size;
  }

  std::atomic<uint64_t> encrypted = 0;
  std::atomic<uint64_t> decrypted = 0;
};

}  // namespace gpucryptfs
