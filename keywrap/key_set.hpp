// The keys under which one tree of files is stored.
#pragma once

#include <optional>

#include "common/format_version.hpp"
#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

// A file key, as its header stores it.
struct WrappedSecret {
  uint32_t generation = 0;
  Bytes bytes;  // KeySet::wrapped_size() of them.
};

struct FreshSecret {
  Key256 secret;
  WrappedSecret wrapped;
};

// Thread-safe.
class KeySet {
 public:
  virtual ~KeySet() = default;

  // Fixed for the life of the key set. The live tree's id is 0.
  [[nodiscard]] virtual uint32_t id() const = 0;
  [[nodiscard]] virtual FormatVersion format() const = 0;
  [[nodiscard]] virtual PageMode page_mode() const = 0;
  [[nodiscard]] virtual size_t wrapped_size() const = 0;
  [[nodiscard]] virtual const Key256& name_key() const = 0;
  [[nodiscard]] virtual const Key256& content_salt() const = 0;

  // Rotation adds a generation, and new files take the newest. There is no header key for an unknown one.
  [[nodiscard]] virtual uint32_t newest_generation() const = 0;
  [[nodiscard]] virtual std::optional<Key256> header_key(uint32_t generation) const = 0;

  // A secret that no other call returns, from a pool that is wrapped in batches.
  virtual FreshSecret take_fresh_secret() = 0;

  // Only for a header whose MAC has been checked. Every failure is the same damage error.
  virtual Key256 unwrap(const WrappedSecret& wrapped) = 0;
  // Unwraps these in one batch into the bounded cache that `unwrap` consults. Bad ones are passed over.
  virtual void unwrap_ahead(std::span<const WrappedSecret> wrapped) = 0;
};

}  // namespace gpucryptfs
