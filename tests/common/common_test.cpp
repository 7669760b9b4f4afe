#include <openssl/kdf.h>
#include <openssl/params.h>

#include "common/digest.hpp"
#include "common/openssl.hpp"
#include "common/text.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

TEST(Text, SplittingKeepsEmptyParts) {
  EXPECT_EQ(split(",a,,bc,", ','), (std::vector<std::string>{"", "a", "", "bc", ""}));
  EXPECT_EQ(split("", ','), std::vector<std::string>{""});
}

TEST(Text, AReplacementIsNotSearchedAgain) { EXPECT_EQ(replace_all("-a--", '-', "\\-"), "\\-a\\-\\-"); }

TEST(Text, ANumberIsTheWholeTextAndFits) {
  EXPECT_EQ(to_number<uint8_t>("255"), 255);
  for (const char* text : {"", "256", "-1", "+1", " 1", "1x"}) EXPECT_FALSE(to_number<uint8_t>(text)) << text;
}

TEST(Digest, Sha256JoinsItsParts) {
  EXPECT_EQ(to_hex(sha256({bytes_of("a"), {}, bytes_of("bc")})),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Digest, HmacMatchesRfc4231) {
  Key256 key;  // HMAC pads a short key with zeros.
  std::fill_n(key.begin(), 20, 0x0b);
  EXPECT_EQ(to_hex(hmac_sha256(key, {bytes_of("Hi "), bytes_of("There")})),
            "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
}

TEST(Digest, HkdfEqualsOpensslsForEveryShape) {
  const auto kdf = own<EVP_KDF_free>(EVP_KDF_fetch(nullptr, "HKDF", nullptr), "HKDF");
  Bytes key = seeded_bytes(40, 1);
  Bytes info = seeded_bytes(70, 2);
  for (const size_t salt_size : {1, 32, 64, 65, 200}) {
    for (const size_t size : {1, 32, 33, 64, 255 * 32}) {
      Bytes salt = seeded_bytes(salt_size, 3);
      const std::array parameters{OSSL_PARAM_construct_utf8_string("digest", const_cast<char*>("SHA256"), 0),
                                  OSSL_PARAM_construct_octet_string("key", key.data(), key.size()),
                                  OSSL_PARAM_construct_octet_string("salt", salt.data(), salt.size()),
                                  OSSL_PARAM_construct_octet_string("info", info.data(), info.size()),
                                  OSSL_PARAM_construct_end()};
      Bytes expected(size);
      const auto context = own<EVP_KDF_CTX_free>(EVP_KDF_CTX_new(kdf.get()), "HKDF");
      ASSERT_EQ(EVP_KDF_derive(context.get(), expected.data(), size, parameters.data()), 1);
      Bytes output(size);
      hkdf_sha256(key, salt, info, output);
      EXPECT_EQ(output, expected);
    }
  }
}

TEST(Digest, HkdfMatchesRfc5869) {
  const Bytes input_key(22, 0x0b);
  Bytes output(42);
  hkdf_sha256(input_key, hex("000102030405060708090a0b0c"), hex("f0f1f2f3f4f5f6f7f8f9"), output);
  EXPECT_EQ(to_hex(output), "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf34007208d5b887185865");
  EXPECT_EQ(to_hex(derive_key(input_key, "")), "8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d");
}

TEST(Text, Base32MatchesRfc4648AndRoundTrips) {
  EXPECT_EQ(to_base32(bytes_of("foobar")), "mzxw6ytboi");
  EXPECT_EQ(from_base32("MZXW6YTBOI"), hex("666f6f626172"));
  for (size_t size = 0; size < 40; ++size) {
    const Bytes bytes = seeded_bytes(size, size);
    EXPECT_EQ(from_base32(to_base32(bytes)), bytes);
    EXPECT_EQ(from_hex(to_hex(bytes)), bytes);
  }
}

TEST(Text, DecodersRefuseOtherSpellings) {
  for (const char* text : {"m", "mz", "mzx", "my==", "m1"}) EXPECT_FALSE(from_base32(text)) << text;
  for (const char* text : {"0", "0g", "00 "}) EXPECT_FALSE(from_hex(text)) << text;
}

TEST(Text, EscapeKeepsTextAndDisarmsTheRest) {
  EXPECT_EQ(escape("caf\xc3\xa9 \xe6\x97\xa5"), "caf\xc3\xa9 \xe6\x97\xa5");
  EXPECT_EQ(escape("a\n\x1b[2J\\\xff"), R"(a\x0a\x1b[2J\\\xff)");
  EXPECT_EQ(escape(text_of(hex("c29be280ae"))), R"(\xc2\x9b\xe2\x80\xae)");
}

}  // namespace
}  // namespace gpucryptfs
