// AES-256 key wrap (RFC 3394), from OpenSSL.
#pragma once

#include <optional>

#include "common/secret.hpp"

namespace gpucryptfs {

inline constexpr size_t kKeyWrapOverhead = 8;
inline constexpr size_t kWrappedKeySize = Key256::size() + kKeyWrapOverhead;

// `keys` is a multiple of 8 bytes, and 16 at least.
Bytes aes_key_wrap(const Key256& wrapping_key, ByteView keys);

// Nothing if `wrapped` was changed, or made under another key.
std::optional<SecretBytes> aes_key_unwrap(const Key256& wrapping_key, ByteView wrapped);

}  // namespace gpucryptfs
