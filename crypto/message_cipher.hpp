// AES in the standard modes (SP 800-38A and 800-38D), on batches of whole messages. Padding is the caller's.
#pragma once

#include <atomic>
#include <memory>

#include "common/bytes.hpp"

namespace gpucryptfs {

inline constexpr size_t kAesBlockSize = 16;
using AesIv = std::array<uint8_t, kAesBlockSize>;

enum class AesMode : uint8_t {
  ecb,  // Whole blocks. No IV.
  ctr,  // The IV is a big-endian counter, which carries through all 128 bits.
  cbc,  // Whole blocks.
  cfb,  // With 128 bits of feedback.
  gcm,
};

struct AesMessage {
  AesMode mode = AesMode::ctr;
  ByteView key{};  // 16, 24 or 32 bytes.
  AesIv iv{};
  ByteView input{};
  // As many bytes as the input, and overlapping no input of the batch. Any alignment works; 16 bytes is fastest.
  uint8_t* output = nullptr;

  // For GCM only.
  size_t iv_size = 12;  // From 1 to 16.
  ByteView associated{};
  uint8_t* tag = nullptr;  // 16 bytes, which encryption writes and decryption reads.
};

// Thread-safe. Calls block until their work is done, and calls from several threads overlap. One that throws leaves
// its input as it was.
class MessageCipher {
 public:
  virtual ~MessageCipher() = default;

  virtual void encrypt(std::span<const AesMessage> messages) = 0;

  // If a GCM tag does not match, that message's output is zeroed, the others are decrypted, and a damage error is
  // thrown.
  virtual void decrypt(std::span<const AesMessage> messages) = 0;
};

// By OpenSSL, on the calling thread.
std::unique_ptr<MessageCipher> make_cpu_message_cipher();

// Throws std::invalid_argument unless the messages are well formed.
void check_messages(std::span<const AesMessage> messages);

// The CTR counter that many blocks later.
AesIv advance_counter(const AesIv& counter, uint64_t blocks);

namespace aes {

enum class Direction : uint8_t { encrypt, decrypt };

// Whether each block needs the output of the one before.
constexpr bool is_serial(AesMode mode, Direction direction) {
  return direction == Direction::encrypt && (mode == AesMode::cbc || mode == AesMode::cfb);
}

// Up to `size` bytes from `offset` on, as a message of their own. The offset is whole blocks, and the mode is not GCM.
// If it is serial, the output before the offset must be there already.
AesMessage part_of(const AesMessage& message, Direction direction, size_t offset, size_t size);

// What MessageCipher::decrypt throws.
[[noreturn]] void throw_tag_mismatch();

inline void transform(MessageCipher& cipher, Direction direction, std::span<const AesMessage> messages) {
  direction == Direction::encrypt ? cipher.encrypt(messages) : cipher.decrypt(messages);
}

}  // namespace aes

// The plain bytes that one side has encrypted and decrypted. Thread-safe.
struct BytesDone {
  void add(aes::Direction direction, uint64_t size) {
    (direction == aes::Direction::encrypt ? encrypted : decrypted) += size;
  }

  std::atomic<uint64_t> encrypted = 0;
  std::atomic<uint64_t> decrypted = 0;
};

}  // namespace gpucryptfs
