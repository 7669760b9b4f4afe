// OpenSSL's SHA-256, and the standard constructions on it. All are thread-safe.
#pragma once

#include <initializer_list>

#include "common/secret.hpp"

namespace gpucryptfs {

using Digest = std::array<uint8_t, 32>;

struct DigestHash {
  size_t operator()(const Digest& digest) const noexcept { return load_big_endian<size_t>(digest.data()); }
};

// Both hash the parts one after another, with nothing between them.
Digest sha256(std::initializer_list<ByteView> parts);
Digest hmac_sha256(const Key256& key, std::initializer_list<ByteView> parts);

// RFC 5869, extract then expand, filling `output`.
void hkdf_sha256(ByteView input_key, ByteView salt, ByteView info, MutableBytes output);

// HKDF with no salt and `label` as its info.
Key256 derive_key(ByteView input_key, std::string_view label);

}  // namespace gpucryptfs
