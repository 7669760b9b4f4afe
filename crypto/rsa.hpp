// Raw RSA in batches, with the public exponent 65537. Padding is the caller's job.
//
// A batch is numbers one after another, each big-endian and as wide as the modulus.
#pragma once

#include <memory>

#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

inline constexpr uint32_t kRsaPublicExponent = 65537;

struct RsaPublicKey {
  Bytes modulus;  // Big-endian, with its top bit set.

  [[nodiscard]] size_t size() const { return modulus.size(); }
  [[nodiscard]] size_t bits() const { return 8 * size(); }
};

// The private half is one AES-256-GCM page (page_cipher.hpp; number 0, no prefix), so that the GPU can decrypt it. Its
// data is p, q, d mod p-1, d mod q-1 and 1/q mod p, each big-endian and half as wide as the modulus, then zeros.
struct EncryptedRsaKey {
  RsaPublicKey public_key;
  Bytes private_page;
};

// One bad item does not spoil its batch. Its output is zero.
enum class RsaOutcome : uint8_t {
  done,
  out_of_range,  // The input is not below the modulus.
  check_failed,  // The result, raised to the public exponent, is not the input: a fault, or a mismatched key.
};

// A decrypted private key, held in the memory of the CPU or GPU that uses it. Thread-safe.
class RsaPrivateKey {
 public:
  virtual ~RsaPrivateKey() = default;

  // Blinded, constant-time, and checked with the public exponent.
  virtual void apply(ByteView inputs, MutableBytes outputs, std::span<RsaOutcome> outcomes) = 0;
};

// Thread-safe. Calls block until their work is done. An unsupported size throws a usage error.
class RsaEngine {
 public:
  virtual ~RsaEngine() = default;

  // Makes independent keys, and encrypts all their private pages with `private_page_key`.
  virtual std::vector<EncryptedRsaKey> generate_batch(size_t bits, size_t count, const Key256& private_page_key) = 0;
  EncryptedRsaKey generate(size_t bits, const Key256& private_page_key) {
    return generate_batch(bits, 1, private_page_key).front();
  }

  // Throws a damage error if the page's tag does not match. The result must not outlive this engine.
  virtual std::unique_ptr<RsaPrivateKey> decrypt_key(const EncryptedRsaKey& key, const Key256& private_page_key) = 0;

  // The inputs may be secret.
  virtual void apply_public(const RsaPublicKey& key, ByteView inputs, MutableBytes outputs,
                            std::span<RsaOutcome> outcomes) = 0;
};

// By OpenSSL, on the calling thread, for 2048 to 8192 bits in steps of 1024. `cipher` encrypts and decrypts the private
// pages, and must outlive the result.
std::unique_ptr<RsaEngine> make_cpu_rsa(PageCipher& cipher);

}  // namespace gpucryptfs
