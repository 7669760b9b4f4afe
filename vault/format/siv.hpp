// AES-256-SIV (RFC 5297).
#pragma once

#include <initializer_list>
#include <mutex>
#include <optional>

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
  [[nodiscard]] Bytes seal(ByteView plain, Associated associated = {}) const;
  // Nothing unless the tag is right.
  [[nodiscard]] std::optional<Bytes> open(ByteView sealed, Associated associated = {}) const;

 private:
  class Contexts;
  struct LockedKey;

  std::unique_ptr<Contexts> borrow() const;
  void give_back(std::unique_ptr<Contexts> contexts) const;

  const std::unique_ptr<const LockedKey> key_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Contexts>> idle_;  // At most one for each thread that was here at once.
};

}  // namespace gpucryptfs
