// What one run of `enc` is asked to do.
#pragma once

#include <limits>
#include <optional>
#include <string>

#include "common/locked_memory.hpp"
#include "crypto/message_cipher.hpp"

namespace gpucryptfs::enc {

using Salt = std::array<uint8_t, 8>;

struct Cipher {
  AesMode mode = AesMode::ctr;
  size_t key_size = 0;

  [[nodiscard]] bool takes_whole_blocks() const { return mode == AesMode::ecb || mode == AesMode::cbc; }
  [[nodiscard]] size_t iv_size() const { return mode == AesMode::ecb ? 0 : kAesBlockSize; }
};

// How a password becomes a key and an IV.
struct Derivation {
  std::string digest = "sha256";
  bool pbkdf2 = false;
  int iterations = 10000;
  bool salted = true;
  // One that is given is neither written to the file nor read from it, as in OpenSSL 3.
  std::optional<Salt> salt;
};

enum class Encoding : uint8_t { binary, base64_lines, base64_one_line };

struct Settings {
  static constexpr uint64_t kToTheEnd = std::numeric_limits<uint64_t>::max();

  Cipher cipher;
  bool decrypting = false;
  bool padded = true;
  Encoding encoding = Encoding::binary;  // Of the encrypted side.

  std::optional<LockedBytes> password;
  Derivation derivation;
  // These replace what the password gives.
  std::optional<LockedBytes> key;
  std::optional<AesIv> iv;

  // "-" is the standard stream.
  std::string input_path = "-";
  std::string output_path = "-";
  // The plain bytes to decrypt.
  uint64_t offset = 0;
  uint64_t length = kToTheEnd;
};

}  // namespace gpucryptfs::enc
