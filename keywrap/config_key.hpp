// The key, derived from the master key, under which a config holds all its other keys.
#pragma once

#include "common/digest.hpp"
#include "common/error.hpp"
#include "keywrap/aes_key_wrap.hpp"

namespace gpucryptfs {

inline constexpr size_t kWrappedPairSize = 2 * Key256::size() + kKeyWrapOverhead;

class ConfigKey {
 public:
  explicit ConfigKey(const Key256& master_key) : key_(derive_key(master_key, "gpucryptfs 1 config keys")) {}

  [[nodiscard]] Bytes wrap(ByteView keys) const { return aes_key_wrap(key_, keys); }
  [[nodiscard]] Bytes wrap(const Key256& first, const Key256& second) const {
    Secret<2 * Key256::size()> both;
    std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), both.begin()));
    return wrap(both);
  }

  // For an authentic config.
  [[nodiscard]] SecretBytes unwrap(ByteView wrapped) const {
    std::optional<SecretBytes> keys = aes_key_unwrap(key_, wrapped);
    if (!keys) throw damage_error("a key in the vault's config cannot be unwrapped; restore the config from a backup");
    return std::move(*keys);
  }
  // `Pair` is made of two keys.
  template <typename Pair>
  [[nodiscard]] Pair unwrap_pair(ByteView wrapped) const {
    const SecretBytes both = unwrap(wrapped);
    return {Key256(ByteView(both).first(Key256::size())), Key256(ByteView(both).subspan(Key256::size()))};
  }

 private:
  Key256 key_;
};

}  // namespace gpucryptfs
