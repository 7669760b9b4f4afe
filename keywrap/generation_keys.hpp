// One generation's keys, unlocked: they wrap and unwrap file keys.
#pragma once

#include <map>

#include "common/locked_memory.hpp"
#include "common/mutex.hpp"
#include "engine/engine.hpp"
#include "keywrap/config.hpp"
#include "keywrap/key_set.hpp"

namespace gpucryptfs {

// From an authentic config.
Key256 generation_key_of(const Generation& stored, const Key256& master_key);

// The key under which a generation's RSA private key is encrypted.
Key256 private_page_key_of(const Key256& generation_key);

// A secret is wrapped by RSA if there is a public key, and then by the symmetric key if there is one.
struct WrappingKeys {
  Key256 header_key;
  EncryptedRsaKey rsa{};
  std::optional<Key256> private_page_key{};  // A write-only key has none.
  std::optional<Key256> symmetric_key{};
  std::string oaep_label{};
};

// Thread-safe.
class GenerationKeys {
 public:
  GenerationKeys(Engine& engine, uint32_t number, WrappingKeys keys)
      : engine_(engine), number_(number), keys_(std::move(keys)) {}
  // Those of the live tree.
  GenerationKeys(Engine& engine, const VaultSettings& settings, const Generation& stored, const Key256& generation_key);

  [[nodiscard]] const Key256& header_key() const { return keys_.header_key; }
  [[nodiscard]] size_t wrapped_size() const;

  // New secrets, wrapped in one batch.
  std::vector<FreshSecret> make_secrets(size_t count);
  std::vector<Bytes> wrap(std::span<const ByteView> secrets);
  // For one or more secrets whose only other copy is about to be overwritten. Throws unless the private key gives them
  // back: all of them once a GPU has done such work, and otherwise the last, which proves the key pair.
  std::vector<Bytes> wrap_checked(std::span<const ByteView> secrets);

  // One batch, of wrapped_size() bytes each. A bad one gives nothing.
  std::vector<std::optional<Key256>> unwrap(std::span<const ByteView> wrapped);

 private:
  std::vector<std::optional<SecretBytes>> unwrap_by_rsa(std::span<const ByteView> wrapped);
  // Decrypts the key at the first call, so that listing and creating never do.
  RsaPrivateKey& private_key();

  Engine& engine_;
  const uint32_t number_;
  const WrappingKeys keys_;

  Mutex decrypting_;
  std::unique_ptr<RsaPrivateKey> private_key_;
};

// By number. Never empty.
using Generations =
    std::map<uint32_t, GenerationKeys, std::less<>, LockedAllocator<std::pair<const uint32_t, GenerationKeys>>>;

}  // namespace gpucryptfs
