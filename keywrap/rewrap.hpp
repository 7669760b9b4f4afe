// Moving file secrets from older generations to the newest, in batches.
#pragma once

#include "engine/engine.hpp"
#include "keywrap/key_set.hpp"

namespace gpucryptfs {

class RewrappingKeySet : public KeySet {
 public:
  // The same secrets under the newest generation, or nothing for one that cannot be unwrapped. Only for headers whose
  // MACs have been checked. Caches nothing.
  std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> wrapped);

 private:
  virtual std::vector<std::optional<Key256>> unwrap_batch(uint32_t generation, std::span<const ByteView> wrapped) = 0;
  // Under the newest generation. The batch is not empty.
  virtual std::vector<Bytes> wrap_batch(std::span<const ByteView> secrets) = 0;
};

// As oaep_encrypt, for secrets whose only other copy is about to be overwritten. Throws unless the private key gives
// them back: all of them once a GPU has done such work, and otherwise the last, which proves the key pair.
Bytes oaep_encrypt_checked(Engine& engine, const RsaPublicKey& public_key, RsaPrivateKey& private_key,
                           std::span<const ByteView> secrets, ByteView label = {});

}  // namespace gpucryptfs
