#include "crypto/rsa_key.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/random.hpp"
#include "crypto/openssl_key.hpp"

namespace gpucryptfs {

bool below_in_constant_time(ByteView number, ByteView limit) {
  uint32_t borrow = 0;
  for (size_t i = number.size(); i-- > 0;) borrow = (uint32_t{number[i]} - limit[i] - borrow) >> 31U;
  return borrow != 0;
}

Bytes power_of_two_modulo(const RsaPublicKey& key, unsigned exponent) {
  constexpr std::string_view kAction = "cannot prepare an RSA key";
  const OpenSslNumber power = number_of_word(0);
  const auto scratch = own<BN_CTX_free>(BN_CTX_new(), kAction);
  check_openssl(BN_set_bit(power.get(), static_cast<int>(exponent)), kAction);
  check_openssl(BN_nnmod(power.get(), power.get(), number_of(key.modulus).get(), scratch.get()), kAction);
  Bytes bytes(key.size());
  check_openssl(BN_bn2binpad(power.get(), bytes.data(), static_cast<int>(bytes.size())), kAction);
  return bytes;
}

void check_rsa_bits(size_t bits) {
  if (bits < 2048 || bits > 8192 || bits % 1024 != 0) {
    throw usage_error(fmt::format("RSA keys of {} bits are not supported; use 2048 to 8192, in steps of 1024", bits));
  }
}

void check_rsa_key(const RsaPublicKey& key) {
  check_rsa_bits(key.bits());
  if (key.modulus.front() < 0x80 || key.modulus.back() % 2 == 0) {
    throw damage_error("the RSA public key is damaged (its modulus is even or too small); restore it from a copy");
  }
}

void check_rsa_key(const EncryptedRsaKey& key) {
  check_rsa_key(key.public_key);
  if (key.private_page.size() != kPageSize) {
    throw damage_error("the encrypted RSA private key has the wrong length; restore it from a copy");
  }
}

void check_rsa_batch(const RsaPublicKey& key, ByteView inputs, ByteView outputs, std::span<const RsaOutcome> outcomes) {
  if (inputs.size() != outcomes.size() * key.size() || outputs.size() != inputs.size()) {
    throw std::invalid_argument("the inputs, outputs and outcomes of an RSA batch differ in number");
  }
}

EncryptedRsaKey encrypt_rsa_key(PageCipher& cipher, RsaPublicKey public_key, ByteView crt_values,
                                const Key256& private_page_key) {
  check_rsa_key(public_key);
  if (crt_values.size() != kCrtValueCount * public_key.size() / 2) {
    throw std::invalid_argument("the CRT values do not fit the modulus");
  }
  SecretBytes plain(kPageDataSize);
  std::ranges::copy(crt_values, plain.begin());
  EncryptedRsaKey encrypted{.public_key = std::move(public_key), .private_page = Bytes(kPageSize)};
  const PageKey page_key{.cipher_key = private_page_key};
  const PageRun run{.key = &page_key, .page_count = 1, .stored = encrypted.private_page.data(), .plain = plain.data()};
  cipher.encrypt({&run, 1}, kernel_random<std::array<uint8_t, kPageIvSize>>());
  return encrypted;
}

void decrypt_rsa_key(PageCipher& cipher, const EncryptedRsaKey& key, const Key256& private_page_key, uint8_t* plain) {
  check_rsa_key(key);
  Bytes stored = key.private_page;
  const PageKey page_key{.cipher_key = private_page_key};
  const PageRun run{.key = &page_key, .page_count = 1, .stored = stored.data(), .plain = plain};
  PageState state = PageState::damaged;
  cipher.decrypt({&run, 1}, {&state, 1});
  if (state != PageState::intact) {
    throw damage_error(
        "cannot decrypt the RSA private key, because it is damaged or was encrypted with another key; restore it from "
        "a copy");
  }
}

}  // namespace gpucryptfs
