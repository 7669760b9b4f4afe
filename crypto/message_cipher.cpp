#include "crypto/message_cipher.hpp"

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

// SP 800-38D, 5.2.1.1. Beyond it the counter would repeat.
constexpr uint64_t kLongestGcmMessage = (uint64_t{1} << 36) - 32;

bool overlaps_itself(const AesMessage& message) {
  const auto input = reinterpret_cast<uintptr_t>(message.input.data());
  const auto output = reinterpret_cast<uintptr_t>(message.output);
  return std::max(input, output) - std::min(input, output) < message.input.size();
}

void check_message(const AesMessage& message) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) throw std::invalid_argument(rule);
  };
  const size_t key_size = message.key.size();
  require(key_size == 16 || key_size == 24 || key_size == 32, "an AES key has 16, 24 or 32 bytes");
  require(message.input.empty() || message.output != nullptr, "a message needs an output");
  require(!overlaps_itself(message), "a message's output overlaps its input");
  if (message.mode == AesMode::ecb || message.mode == AesMode::cbc) {
    require(message.input.size() % kAesBlockSize == 0, "ECB and CBC take whole blocks");
  } else if (message.mode == AesMode::gcm) {
    require(message.iv_size >= 1 && message.iv_size <= message.iv.size(), "a GCM IV has 1 to 16 bytes");
    require(message.tag != nullptr, "a GCM message needs a tag");
    require(message.input.size() <= kLongestGcmMessage, "a GCM message is too long");
  }
}

}  // namespace

void check_messages(std::span<const AesMessage> messages) { std::ranges::for_each(messages, check_message); }

AesIv advance_counter(const AesIv& counter, uint64_t blocks) {
  const uint64_t low = load_big_endian<uint64_t>(&counter[8]) + blocks;
  AesIv advanced{};
  store_big_endian(advanced.data(), load_big_endian<uint64_t>(counter.data()) + static_cast<uint64_t>(low < blocks));
  store_big_endian(&advanced[8], low);
  return advanced;
}

namespace aes {

AesMessage part_of(const AesMessage& message, Direction direction, size_t offset, size_t size) {
  AesMessage part = message;
  part.input = message.input.subspan(offset, std::min(size, message.input.size() - offset));
  part.output += offset;
  if (message.mode == AesMode::ctr) {
    part.iv = advance_counter(message.iv, offset / kAesBlockSize);
  } else if (offset != 0 && message.mode != AesMode::ecb) {
    const uint8_t* ciphertext = direction == Direction::encrypt ? part.output : part.input.data();
    std::copy_n(ciphertext - kAesBlockSize, kAesBlockSize, part.iv.begin());
  }
  return part;
}

void throw_tag_mismatch() {
  throw damage_error("an AES-GCM message failed its check, so either it was changed or the key is wrong");
}

}  // namespace aes
}  // namespace gpucryptfs
