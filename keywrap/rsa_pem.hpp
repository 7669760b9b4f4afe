// RSA keys as ordinary PEM files, for the `rsa` commands. A vault's key never takes this form.
#pragma once

#include "crypto/rsa.hpp"

namespace gpucryptfs {

// Opens the key on the host, and writes it as unencrypted PKCS #8.
SecretBytes format_private_pem(const EncryptedRsaKey& key, const Key256& private_page_key);

// These take PKCS #8, PKCS #1 and SubjectPublicKeyInfo, in PEM or DER, and a private key serves as a public one. `name`
// is the file's. They throw a usage error for another format or a key that the engines do not take, and a damage error
// for a malformed or mismatched one.
RsaPublicKey parse_public_pem(ByteView text, std::string_view name);
EncryptedRsaKey parse_private_pem(ByteView text, std::string_view name, const Key256& private_page_key);
// Whether the text is meant for the second of those.
bool holds_private_key(ByteView text);

}  // namespace gpucryptfs
