// What every RsaEngine shares: the layout of a private page, and the checks on arguments.
#pragma once

#include "crypto/rsa.hpp"

namespace gpucryptfs {

// The numbers in a private page, in their order. Each is half as wide as the modulus.
enum class CrtValue : uint8_t { p, q, exponent_p, exponent_q, q_inverse };
inline constexpr size_t kCrtValueCount = 5;

constexpr size_t offset_of(CrtValue value, size_t modulus_size) {
  return static_cast<size_t>(value) * (modulus_size / 2);
}

// Of big-endian numbers of one width.
bool below_in_constant_time(ByteView number, ByteView limit);

// 2^exponent modulo the key's modulus, big-endian and as wide as that.
Bytes power_of_two_modulo(const RsaPublicKey& key, unsigned exponent);

// 2048 to 8192 bits, in steps of 1024. Anything else throws a usage error.
void check_rsa_bits(size_t bits);
// These also throw a damage error for what cannot be a key.
void check_rsa_key(const RsaPublicKey& key);
void check_rsa_key(const EncryptedRsaKey& key);
// Throws std::invalid_argument unless there is one input and one output for each outcome.
void check_rsa_batch(const RsaPublicKey& key, ByteView inputs, ByteView outputs, std::span<const RsaOutcome> outcomes);

// `crt_values` holds the five numbers one after another.
EncryptedRsaKey encrypt_rsa_key(PageCipher& cipher, RsaPublicKey public_key, ByteView crt_values,
                                const Key256& private_page_key);

// Writes the page's kPageDataSize bytes of data to `plain`, which is memory of a kind that `cipher` can write.
void decrypt_rsa_key(PageCipher& cipher, const EncryptedRsaKey& key, const Key256& private_page_key, uint8_t* plain);

}  // namespace gpucryptfs
