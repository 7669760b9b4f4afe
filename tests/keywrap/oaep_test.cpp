#include "keywrap/oaep.hpp"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>

#include "common/digest.hpp"
#include "common/openssl.hpp"
#include "crypto/rsa_key.hpp"
#include "engine/engine.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kWidth = 256;

// One key, made by OpenSSL and handed to our engine.
class OaepTest : public testing::Test {
 protected:
  OaepTest() {
    Bytes values;
    for (const char* name : {OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2, OSSL_PKEY_PARAM_RSA_EXPONENT1,
                             OSSL_PKEY_PARAM_RSA_EXPONENT2, OSSL_PKEY_PARAM_RSA_COEFFICIENT1}) {
      std::ranges::copy(number(name, kWidth / 2), std::back_inserter(values));
    }
    private_key = engine.rsa().decrypt_key(encrypt_rsa_key(engine.pages(), public_key, values, {}), {});
  }

  Bytes number(const char* name, size_t size) const {
    BIGNUM* raw = nullptr;
    EVP_PKEY_get_bn_param(pair.get(), name, &raw);
    Bytes bytes(size);
    check_openssl(BN_bn2binpad(own<BN_free>(raw, "read a key").get(), bytes.data(), static_cast<int>(size)), "pad");
    return bytes;
  }

  enum class Way : uint8_t { encrypt, decrypt };

  [[nodiscard]] Bytes by_openssl(Way way, int padding, ByteView input) const {
    const auto context = own<EVP_PKEY_CTX_free>(EVP_PKEY_CTX_new(pair.get(), nullptr), "make a context");
    check_openssl((way == Way::encrypt ? EVP_PKEY_encrypt_init : EVP_PKEY_decrypt_init)(context.get()), "start");
    check_openssl(EVP_PKEY_CTX_set_rsa_padding(context.get(), padding), "choose the padding");
    if (padding == RSA_PKCS1_OAEP_PADDING) {
      check_openssl(EVP_PKEY_CTX_set_rsa_oaep_md(context.get(), EVP_sha256()), "choose the hash");
    }
    Bytes output(kWidth);
    size_t size = output.size();
    const auto apply = way == Way::encrypt ? EVP_PKEY_encrypt : EVP_PKEY_decrypt;
    check_openssl(apply(context.get(), output.data(), &size, input.data(), input.size()), "apply RSA");
    output.resize(size);
    return output;
  }

  // Masks and encrypts a block as it is given, well formed or not.
  [[nodiscard]] Bytes encrypt_block(Bytes block) const {
    const auto mask = [](ByteView seed, MutableBytes target) {
      for (size_t i = 0; i < target.size(); ++i) {
        target[i] ^= sha256({seed, Bytes{0, 0, 0, static_cast<uint8_t>(i / 32)}})[i % 32];
      }
    };
    const MutableBytes seed = MutableBytes(block).subspan(1, 32);
    const MutableBytes body = MutableBytes(block).subspan(33);
    mask(seed, body);
    mask(body, seed);
    return by_openssl(Way::encrypt, RSA_NO_PADDING, block);
  }

  Owned<EVP_PKEY, EVP_PKEY_free> pair = own<EVP_PKEY_free>(EVP_RSA_gen(8 * kWidth), "make a key");
  RsaPublicKey public_key{number(OSSL_PKEY_PARAM_RSA_N, kWidth)};
  Engine engine{{EngineChoice::cpu}};
  std::unique_ptr<RsaPrivateKey> private_key;
};

TEST_F(OaepTest, AgreesWithOpenSslBothWays) {
  const std::vector<Bytes> messages{{}, {0}, {1}, {0, 1, 0, 1}, seeded_bytes(32, 1), seeded_bytes(190, 2)};
  const Bytes ours = oaep_encrypt(engine.rsa(), public_key, std::vector<ByteView>(messages.begin(), messages.end()));
  for (size_t i = 0; i < messages.size(); ++i) {
    EXPECT_EQ(by_openssl(Way::decrypt, RSA_PKCS1_OAEP_PADDING, ByteView(ours).subspan(i * kWidth, kWidth)),
              messages[i]);
    const Bytes theirs = by_openssl(Way::encrypt, RSA_PKCS1_OAEP_PADDING, messages[i]);
    EXPECT_TRUE(equal_in_constant_time(oaep_decrypt(*private_key, kWidth, theirs).at(0).value(), messages[i]));
  }
}

TEST_F(OaepTest, NeverRepeatsAndRefusesALongMessage) {
  const Bytes longest(oaep_capacity(kWidth));
  const Bytes both = oaep_encrypt(engine.rsa(), public_key, std::vector<ByteView>{longest, longest});
  EXPECT_FALSE(std::ranges::equal(ByteView(both).first(kWidth), ByteView(both).last(kWidth)));
  const Bytes too_long(191);
  EXPECT_EQ(error_from([&] { oaep_encrypt(engine.rsa(), public_key, std::vector<ByteView>{too_long}); }).failure(),
            Failure::usage);
}

TEST_F(OaepTest, EachFaultInThePaddingIsRefusedAndSparesItsBatch) {
  Bytes good(kWidth);  // The empty message.
  std::ranges::copy(sha256({}), good.begin() + 33);
  good.back() = 1;
  Bytes batch(kWidth, 0xff);  // Not below the modulus.
  // The leading zero, the label's hash at both ends, the zeros at both ends, and the separator.
  for (const auto& [place, change] :
       std::vector<std::pair<size_t, uint8_t>>{{0, 1}, {33, 1}, {64, 1}, {65, 2}, {254, 0x80}, {255, 1}, {255, 2}}) {
    Bytes block = good;
    block[place] ^= change;
    std::ranges::copy(encrypt_block(block), std::back_inserter(batch));
  }
  std::ranges::copy(encrypt_block(good), std::back_inserter(batch));

  const auto messages = oaep_decrypt(*private_key, kWidth, batch);
  ASSERT_EQ(messages.size(), 9U);
  for (size_t i = 0; i + 1 < messages.size(); ++i) EXPECT_FALSE(messages[i]) << i;
  EXPECT_EQ(messages.back(), SecretBytes());
}

}  // namespace
}  // namespace gpucryptfs
