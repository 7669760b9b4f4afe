// RSAES-OAEP (RFC 8017) with SHA-256, MGF1 with SHA-256, and a label that is empty unless given, in batches.
#pragma once

#include <optional>

#include "crypto/rsa.hpp"

namespace gpucryptfs {

// The longest message, for a modulus of that many bytes.
size_t oaep_capacity(size_t modulus_size);

// The ciphertexts, one after another. Throws a usage error if a message is too long.
Bytes oaep_encrypt(RsaEngine& rsa, const RsaPublicKey& key, std::span<const ByteView> messages, ByteView label = {});

// One result for each ciphertext: nothing for a bad one, in a time that does not tell what was wrong with it.
std::vector<std::optional<SecretBytes>> oaep_decrypt(RsaPrivateKey& key, size_t modulus_size, ByteView ciphertexts,
                                                     ByteView label = {});

}  // namespace gpucryptfs
