// A padded block, before it is masked:   0 | seed | hash of the label | zeros | 1 | message
#include "keywrap/oaep.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/openssl.hpp"
#include "common/random.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kHashSize = sizeof(Digest);

MutableBytes seed_of(MutableBytes block) { return block.subspan(1, kHashSize); }
MutableBytes body_of(MutableBytes block) { return block.subspan(1 + kHashSize); }

// MGF1. One context serves a whole batch: making one updates a count that all threads share.
class Masker {
 public:
  Masker() { check_openssl(EVP_DigestInit_ex2(context_.get(), EVP_sha256(), nullptr), kAction); }

  // Adds MGF1(seed) to `target`.
  void apply(ByteView seed, MutableBytes target) {
    for (size_t done = 0; done < target.size(); done += kHashSize) {
      std::array<uint8_t, 4> counter{};
      store_big_endian(counter.data(), static_cast<uint32_t>(done / kHashSize));
      Secret<kHashSize> mask;
      check_openssl(EVP_DigestUpdate(context_.get(), seed.data(), seed.size()), kAction);
      check_openssl(EVP_DigestUpdate(context_.get(), counter.data(), counter.size()), kAction);
      check_openssl(EVP_DigestFinal_ex(context_.get(), mask.data(), nullptr), kAction);
      check_openssl(EVP_DigestInit_ex2(context_.get(), nullptr, nullptr), kAction);
      for (size_t i = 0; i < std::min(kHashSize, target.size() - done); ++i) target[done + i] ^= mask.data()[i];
    }
  }

 private:
  static constexpr std::string_view kAction = "cannot hash";
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context_ = own<EVP_MD_CTX_free>(EVP_MD_CTX_new(), kAction);
};

// `block` starts as zeros.
void pad(Masker& masker, ByteView message, ByteView seed, const Digest& label_hash, MutableBytes block) {
  const MutableBytes body = body_of(block);
  std::ranges::copy(seed, seed_of(block).begin());
  std::ranges::copy(label_hash, body.begin());
  body[body.size() - message.size() - 1] = 1;
  std::ranges::copy(message, body.last(message.size()).begin());
  masker.apply(seed, body);
  masker.apply(body, seed_of(block));
}

// All ones if `byte` is zero, else zero. The barrier keeps the compiler from making a branch of it.
uint32_t mask_if_zero(uint8_t byte) {
  uint32_t mask = 0U - ((byte - 1U) >> 31U);
  asm("" : "+r"(mask));
  return mask;
}

// Manger's attack needs only to learn which check failed, so all are made with no branch, and joined in one verdict.
std::optional<SecretBytes> unpad(Masker& masker, MutableBytes block, const Digest& label_hash) {
  const MutableBytes body = body_of(block);
  masker.apply(body, seed_of(block));
  masker.apply(seed_of(block), body);

  uint32_t good = mask_if_zero(block[0]);
  for (size_t i = 0; i < kHashSize; ++i) good &= mask_if_zero(body[i] ^ label_hash[i]);
  uint32_t in_padding = ~0U;
  uint32_t message_start = 0;
  for (uint32_t i = kHashSize; i < body.size(); ++i) {
    const uint32_t is_zero = mask_if_zero(body[i]);
    const uint32_t is_one = mask_if_zero(body[i] ^ 1U);
    message_start |= in_padding & is_one & (i + 1);
    good &= ~in_padding | is_zero | is_one;
    in_padding &= is_zero;
  }
  good &= ~in_padding;

  if (good == 0) return std::nullopt;
  return SecretBytes(body.begin() + message_start, body.end());
}

}  // namespace

size_t oaep_capacity(size_t modulus_size) { return modulus_size - 2 * kHashSize - 2; }

Bytes oaep_encrypt(RsaEngine& rsa, const RsaPublicKey& key, std::span<const ByteView> messages, ByteView label) {
  const Digest label_hash = sha256({label});
  SecretBytes seeds(messages.size() * kHashSize);
  fill_from_kernel(seeds);
  SecretBytes blocks(messages.size() * key.size());
  Masker masker;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i].size() > oaep_capacity(key.size())) {
      throw usage_error(fmt::format("a message of {} bytes is too long: RSA-{} takes {} at most", messages[i].size(),
                                    key.bits(), oaep_capacity(key.size())));
    }
    pad(masker, messages[i], ByteView(seeds).subspan(i * kHashSize, kHashSize), label_hash,
        MutableBytes(blocks).subspan(i * key.size(), key.size()));
  }
  Bytes ciphertexts(blocks.size());
  std::vector<RsaOutcome> outcomes(messages.size());
  rsa.apply_public(key, blocks, ciphertexts, outcomes);
  if (std::ranges::any_of(outcomes, [](RsaOutcome outcome) { return outcome != RsaOutcome::done; })) {
    throw Error("RSA encryption failed; try --engine cpu");
  }
  return ciphertexts;
}

std::vector<std::optional<SecretBytes>> oaep_decrypt(RsaPrivateKey& key, size_t modulus_size, ByteView ciphertexts,
                                                     ByteView label) {
  const Digest label_hash = sha256({label});
  SecretBytes blocks(ciphertexts.size());
  std::vector<RsaOutcome> outcomes(ciphertexts.size() / modulus_size);
  key.apply(ciphertexts, blocks, outcomes);
  std::vector<std::optional<SecretBytes>> messages(outcomes.size());
  Masker masker;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    // An outcome depends on nothing in the padded block.
    if (outcomes[i] == RsaOutcome::done)
      messages[i] = unpad(masker, MutableBytes(blocks).subspan(i * modulus_size, modulus_size), label_hash);
  }
  return messages;
}

}  // namespace gpucryptfs
