// Numbers and RSA keys as OpenSSL holds them.
#pragma once

#include <openssl/bn.h>
#include <openssl/evp.h>

#include "common/openssl.hpp"
#include "crypto/rsa.hpp"

namespace gpucryptfs {

using OpenSslKey = Owned<EVP_PKEY, EVP_PKEY_free>;
using OpenSslNumber = Owned<BIGNUM, BN_clear_free>;

OpenSslNumber number_of(ByteView big_endian);
OpenSslNumber number_of_word(uint32_t word);

// A public key if `crt_values` is empty. With no `private_exponent`, the key works by its CRT values alone.
OpenSslKey to_openssl_key(const RsaPublicKey& public_key, ByteView crt_values, ByteView private_exponent = {});

RsaPublicKey public_key_of(const OpenSslKey& key);
// In the layout of a private page. Throws if the key has none, or if one is more than half as wide as the modulus.
SecretBytes crt_values_of(const OpenSslKey& key);

}  // namespace gpucryptfs
