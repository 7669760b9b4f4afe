// File keys that are already unwrapped.
#pragma once

#include "common/bounded_cache.hpp"
#include "common/digest.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/key_set.hpp"

namespace gpucryptfs {

// Thread-safe. When it is full, the secret that has gone longest without use is dropped.
//
// A training set's secrets would not fit the memory that a process may lock. So each is held under an AES key wrap, and
// only the cache's own random key needs to be in locked memory.
class SecretCache {
 public:
  explicit SecretCache(size_t capacity);

  std::optional<Key256> find(const WrappedSecret& wrapped);
  bool contains(const WrappedSecret& wrapped);
  void add(const WrappedSecret& wrapped, const Key256& secret);
  void set_capacity(size_t capacity) { secrets_.set_capacity(capacity); }

 private:
  using HeldSecret = std::array<uint8_t, kWrappedKeySize>;

  const std::shared_ptr<const Key256> key_;
  // By a hash of the whole wrapped secret, which has a twelfth of its size.
  BoundedCache<Digest, HeldSecret, DigestHash> secrets_;
};

}  // namespace gpucryptfs
