#include <openssl/evp.h>

#include "common/openssl.hpp"
#include "common/text.hpp"
#include "tests/support/test_data.hpp"
#include "vault/format/name_cipher.hpp"
#include "vault/format/stored_name.hpp"

namespace gpucryptfs {
namespace {

Bytes seal_with_openssl(const Siv::Key& key, ByteView plain, Siv::Associated associated) {
  const auto cipher = own<EVP_CIPHER_free>(EVP_CIPHER_fetch(nullptr, "AES-256-SIV", nullptr), "find SIV");
  const auto context = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), "seal");
  Bytes encrypted(Siv::kTagSize + plain.size());
  int length = 0;
  const auto feed = [&](uint8_t* output, ByteView input) {
    check_openssl(EVP_EncryptUpdate(context.get(), output, &length, input.data(), std::ssize(input)), "seal");
  };
  check_openssl(EVP_EncryptInit_ex2(context.get(), cipher.get(), key.data(), nullptr, nullptr), "seal");
  for (const ByteView part : associated) feed(nullptr, part);
  feed(encrypted.data() + Siv::kTagSize, plain);
  check_openssl(EVP_EncryptFinal_ex(context.get(), encrypted.data(), &length), "seal");
  check_openssl(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, Siv::kTagSize, encrypted.data()), "seal");
  return encrypted;
}

Key256 counting_key() {
  Key256 key;
  for (size_t i = 0; i < Key256::size(); ++i) key.data()[i] = i;
  return key;
}

TEST(Siv, AgreesWithOpenSslAtEveryLength) {
  for (size_t size = 1; size <= 300; ++size) {
    const Siv::Key key(seeded_bytes(Siv::Key::size(), size));
    const Siv siv(key);
    const Bytes plain = seeded_bytes(size, 1);
    const Bytes nonce = seeded_bytes(16, size);
    ASSERT_EQ(siv.encrypt(plain), seal_with_openssl(key, plain, {})) << size;
    ASSERT_EQ(siv.encrypt(plain, {nonce}), seal_with_openssl(key, plain, {nonce})) << size;
    ASSERT_EQ(siv.open(seal_with_openssl(key, plain, {plain, nonce}), {plain, nonce}), plain) << size;
  }
}

TEST(Siv, RefusesEveryFlippedBitAndEveryCut) {
  const Siv siv(Siv::Key(seeded_bytes(Siv::Key::size(), 1)));
  for (const size_t size : {0, 5, 40}) {
    const Bytes plain = seeded_bytes(size, 2);
    const Bytes encrypted = siv.encrypt(plain);
    EXPECT_EQ(siv.open(encrypted), plain);
    EXPECT_FALSE(siv.open(encrypted, {bytes_of("other")}));
    for (size_t bit = 0; bit < encrypted.size() * 8; ++bit) {
      Bytes changed = encrypted;
      changed[bit / 8] ^= 1U << bit % 8;
      ASSERT_FALSE(siv.open(changed)) << bit;
      ASSERT_FALSE(siv.open(ByteView(encrypted).first(bit / 8))) << bit;
    }
  }
}

// Computed from the format document with another library. Stored vaults depend on these bytes.
TEST(NameCipher, GivesTheFrozenSpellings) {
  const NameCipher cipher(counting_key());
  const auto stored = [&](const std::string& name) {
    return spell(cipher.encrypt_name(cipher.root_id(), name), kLongestSpelledName);
  };
  EXPECT_EQ(cipher.root_id(), 0x859ac95573134461U);
  EXPECT_EQ(stored("hello.txt"), "kppg27bzdeb3nyodj3h26sfngpnxxrxy4liq6yegfeoj5725afbahkwo7pn6ybj3");
  EXPECT_EQ(stored(std::string(49, 'x')), "long-msigswe5af5nzj7bzsb4n5uyk2i3wrz63i2mhl2tnwhgt6hrvjzq");
  EXPECT_EQ(cipher.stored_xattr_name("user.colour"), "user.gpucryptfs.ywcys2m64r4kzkc7ezygkrvr");
  EXPECT_EQ(cipher.decrypt_target(from_base32("aaaqeayeaudaocajbifqydiob6n7ujbwf5bo4mmzzp3ha34ida2ju7pq2u").value()),
            "../a");
  const Bytes value =
      hex("000102030405060708090a0b0c0d0e0f84eb969152d099dbbf477ec3d0f459268fb6277d743a18dca41f3718cdb578");
  EXPECT_EQ(text_of(cipher.decrypt_xattr(cipher.stored_xattr_name("user.colour"), value).value().value), "red");
}

TEST(NameCipher, NamesOfEveryLengthComeBackAndFitASmallStore) {
  const NameCipher cipher(counting_key());
  for (size_t size = 1; size <= kMaxNameSize; ++size) {
    const std::string name(size, '\xe9');
    const Bytes encrypted = cipher.encrypt_name(7, name);
    EXPECT_NE(encrypted, cipher.encrypt_name(8, name));
    EXPECT_EQ(cipher.decrypt_name(encrypted).value().name, name);
    EXPECT_EQ(cipher.decrypt_name(encrypted).value().directory, 7U);
    const std::string spelling = spell(encrypted, kLongestSpelledName);
    EXPECT_EQ(is_long_form(spelling), size > 48);
    EXPECT_LE((spelling + " (conflicted copy)").size(), 143U);
  }
}

TEST(NameCipher, RefusesAuthenticNamesThatNoDirectoryCanHold) {
  const NameCipher cipher(counting_key());
  for (const std::string& name : std::vector<std::string>{"", ".", "..", "a/b", {"a\0b", 3}, std::string(256, 'x')}) {
    EXPECT_FALSE(cipher.decrypt_name(cipher.encrypt_name(1, name))) << quote(name);
  }
}

TEST(NameCipher, OnlyTheTwoAclsAreStoredUnencrypted) {
  const NameCipher cipher(counting_key());
  const Bytes value{1, 2, 3};
  for (const char* name : {kAccessAclName, kDefaultAclName}) {
    EXPECT_EQ(cipher.stored_xattr_name(name), name);
    EXPECT_EQ(cipher.encrypt_xattr(name, value, 0), value);
    EXPECT_EQ(cipher.decrypt_xattr(name, value).value().value, value);
  }
  EXPECT_FALSE(NameCipher::is_stored_xattr_name("system.posix_acl_other"));
  EXPECT_FALSE(cipher.decrypt_xattr("system.posix_acl_other", value));
}

TEST(StoredName, ALongFormNeedsItsOwnSideFile) {
  const Bytes encrypted(200, 7);
  const std::string long_form = spell(encrypted, kLongestSpelledName);
  EXPECT_EQ(unspell(long_form, kLongestSpelledName, encrypted), encrypted);
  EXPECT_FALSE(unspell(long_form, kLongestSpelledName, Bytes(200, 8)));
  EXPECT_FALSE(unspell(long_form, kLongestSpelledName, {}));
  EXPECT_EQ(unspell(spell(encrypted, kLongestSpelledTarget), kLongestSpelledTarget, {}), encrypted);
  EXPECT_FALSE(unspell(spell(encrypted, kLongestSpelledTarget), kLongestSpelledName, {}));
}

TEST(NameCipher, TargetsAndAttributesAreRandomisedAndKeptApart) {
  const NameCipher cipher(counting_key());
  const auto encrypt_target = [&] {
    return cipher.encrypt_target("a", cipher.tags().new_symlink_nonce({.name = "l"}));
  };
  EXPECT_NE(encrypt_target(), encrypt_target());
  const Bytes encrypted = cipher.encrypt_xattr("user.a", {}, 7);
  EXPECT_NE(encrypted, cipher.encrypt_xattr("user.a", {}, 7));
  EXPECT_EQ(cipher.decrypt_xattr(cipher.stored_xattr_name("user.a"), encrypted).value().name, "user.a");
  EXPECT_FALSE(cipher.decrypt_xattr(cipher.stored_xattr_name("user.b"), encrypted));
  EXPECT_FALSE(cipher.decrypt_target(encrypted));
}

TEST(StoredName, TellsConflictSuffixesFromStrays) {
  for (const std::string suffix : {" (conflicted copy)", " (Ann's conflicted copy 2020-01-02)", ".sync-conflict-1",
                                   "_conflict-20200102-030405", ".conflict2", " (1)", " 2"}) {
    const std::string name = "ABC" + suffix;
    EXPECT_EQ(split_stored_name(name).value().spelling, "abc");
    EXPECT_EQ(split_stored_name(name).value().suffix, suffix);
    EXPECT_EQ(conflict_suffix_of("a.txt" + suffix), suffix);
  }
  for (const char* stray : {".stfolder", "abc.tmp", "abc (copy)", " (1)"}) EXPECT_FALSE(split_stored_name(stray));
  EXPECT_EQ(conflict_suffix_of("a b.txt"), "");
}

}  // namespace
}  // namespace gpucryptfs
