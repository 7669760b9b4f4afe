// One generation's keys, unlocked: they wrap and unwrap file secrets.
#pragma once

#include <mutex>

#include "engine/engine.hpp"
#include "keywrap/config.hpp"
#include "keywrap/key_set.hpp"

namespace gpucryptfs {

// From an authentic config.
Key256 generation_key_of(const Generation& stored, const Key256& master_key);

// The key under which a generation's RSA private key is sealed.
Key256 sealing_key_of(const Key256& generation_key);

// Thread-safe.
class GenerationKeys {
 public:
  GenerationKeys(Engine& engine, const VaultSettings& settings, const Generation& stored, const Key256& generation_key);

  [[nodiscard]] const Key256& header_key() const { return header_key_; }
  [[nodiscard]] size_t wrapped_size() const;

  // New secrets, wrapped in one batch.
  std::vector<FreshSecret> make_secrets(size_t count);

  // Secrets that exist already, in one batch that is not empty. See oaep_encrypt_checked.
  std::vector<Bytes> wrap_checked(std::span<const ByteView> secrets);

  // One batch, of wrapped_size() bytes each. A bad one gives nothing.
  std::vector<std::optional<Key256>> unwrap(std::span<const ByteView> wrapped);

 private:
  // Of the secret at `index` in a batch.
  [[nodiscard]] Bytes wrapped_form(ByteView secret, ByteView ciphertexts, size_t index) const;
  std::vector<std::optional<SecretBytes>> unwrap_by_rsa(std::span<const ByteView> wrapped);
  // Unseals it at the first call, so that listing and creating never do.
  RsaPrivateKey& private_key();

  Engine& engine_;
  const uint32_t number_;
  const SealedRsaKey rsa_;
  const Key256 header_key_;
  const Key256 sealing_key_;
  std::optional<Key256> fast_open_key_;

  std::mutex unsealing_;
  std::unique_ptr<RsaPrivateKey> private_key_;
};

}  // namespace gpucryptfs
