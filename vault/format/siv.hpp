// AES-256-SIV (RFC 5297).
#pragma once

#include <initializer_list>
#include <optional>

#include "common/pool.hpp"
#include "common/secret.hpp"

namespace gpucryptfs {

// Composed from OpenSSL's CMAC and CTR, because OpenSSL's own SIV must be keyed again for every message and refuses
// an empty one. Thread-safe.
class Siv {
 public:
  static constexpr size_t kTagSize = 16;
  using Key = Secret<64>;
  using Associated = std::initializer_list<ByteView>;

  explicit Siv(const Key& key);
  ~Siv();

  // The tag, then the ciphertext.
  [[nodiscard]] Bytes encrypt(ByteView plain, Associated associated = {}) const;
  // Nothing unless the tag is right.
  [[nodiscard]] std::optional<Bytes> open(ByteView encrypted, Associated associated = {}) const;

 private:
  class Contexts;

  template <typename Work>
  void with_contexts(const Work& work) const;

  const std::shared_ptr<const Key> key_;  // In locked memory.
  mutable Pool<Contexts> contexts_;       // At most one for each thread that was here at once.
};

}  // namespace gpucryptfs
