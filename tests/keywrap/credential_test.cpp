#include "common/text.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "tests/keywrap/test_keys.hpp"

namespace gpucryptfs {
namespace {

using namespace std::string_literals;
using testing::IsSubstring;

TEST(Password, IsTheSameHoweverItWasSaved) {
  const std::string composed = "\xc3\xa9 \xf0\x9f\x94\x91";  // An accented e, a space and a key.
  for (const std::string& saved : {
           composed,
           composed + "\n",
           composed + "\r\n",
           composed + "\rsecond line",
           composed + "\n\xff not text",
           "\xef\xbb\xbf" + composed + "\r\n",
           "e\xcc\x81 \xf0\x9f\x94\x91\n"s,
           "\xff\xfe\xe9\0 \0\x3d\xd8\x11\xdd\r\0\n\0"s,
           "\xff\xfe\xe9\0 \0\x3d\xd8\x11\xdd\n"s,
           "\xff\xfe\xe9\0 \0\x3d\xd8\x11\xdd\n\0\x11\xdd"s,
           "\xfe\xff\0\xe9\0 \xd8\x3d\xdd\x11"s,
           "\xff\xfe\0\0\xe9\0\0\0 \0\0\0\x11\xf5\x01\0"s,
           "\xff\xfe\0\0\xe9\0\0\0 \0\0\0\x11\xf5\x01\0\n\0\0"s,
           "\0\0\xfe\xff\0\0\0\xe9\0\0\0 \0\x01\xf5\x11"s,
       }) {
    EXPECT_EQ(text_of(password(saved).bytes), composed) << escape(saved);
  }
}

TEST(Password, KeepsItsSpacesAndCase) { EXPECT_EQ(text_of(password(" Ab\t \n").bytes), " Ab\t "); }

TEST(Password, NamesWhatIsWrongWithIt) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"\nsecond line", "empty"},
      {"\xef\xbb\xbf\r\n", "empty"},
      {"p\0w\0"s, "UTF-16"},
      {"caf\xe9", "UTF-8"},
      {"\xff\xfe\x3d\xd8x\0"s, "UTF-8"},
      {std::string(kMaxPasswordSize + 1, 'x'), "longer"},
  };
  for (const auto& item : cases) {
    const Error error = error_from([&] { password(item.first); });
    EXPECT_EQ(error.failure(), Failure::usage);
    EXPECT_PRED_FORMAT2(IsSubstring, item.second, error.what());
  }
}

std::string spelled(const Key256& key) { return std::string(text_of(spell_recovery_key(key))); }

TEST(RecoveryKey, IsReadHoweverItWasCopied) {
  const Key256 key(seeded_bytes(32, 1));
  std::string loose = spelled(key);
  std::ranges::replace(loose, 'O', '0');
  std::ranges::replace(loose, 'I', '1');
  std::ranges::replace(loose, '-', '\n');
  std::ranges::transform(loose, loose.begin(), [](uint8_t letter) { return std::tolower(letter); });
  for (const std::string& text : {spelled(key), loose, "My key: \"" + spelled(key) + "\".\r\n"}) {
    const Credential credential = parse_recovery_key(bytes_of(text));
    EXPECT_EQ(credential.kind, RecoveryKeySlot::kKind);
    EXPECT_TRUE(equal_in_constant_time(credential.bytes, key)) << text;
  }
}

TEST(RecoveryKey, GivenAsAPasswordGetsAdviceThatNamesItsOption) {
  std::string text = spelled(Key256(seeded_bytes(32, 1)));
  const Credential credential = parse_password(bytes_of(text + "\n"));
  EXPECT_EQ(credential.kind, PasswordSlot::kKind);
  EXPECT_EQ(text_of(credential.bytes), text);
  EXPECT_PRED_FORMAT2(IsSubstring, "this is a recovery key; commands take it in a file, with --recovery-key-file",
                      credential.if_wrong);
  text[0] = text[0] == 'A' ? 'B' : 'A';
  EXPECT_PRED_FORMAT2(IsSubstring, "wrong password; if you have forgotten it", parse_password(bytes_of(text)).if_wrong);
}

TEST(RecoveryKey, EveryMistypedOrMissingLetterIsCaught) {
  const std::string good = spelled(Key256(seeded_bytes(32, 2)));
  for (size_t i = 0; i < good.size(); ++i) {
    if (good[i] == '-') continue;
    std::string changed = good;
    changed[i] = good[i] == 'A' ? 'Z' : 'A';
    for (const std::string& text : {changed, std::string(good).erase(i, 1)}) {
      const Error error = error_from([&] { parse_recovery_key(bytes_of(text)); });
      EXPECT_EQ(error.failure(), Failure::wrong_key);
      EXPECT_PRED_FORMAT2(IsSubstring, "mistyped", error.what());
    }
  }
}

TEST(AesKeyWrap, MatchesRfc3394AndRefusesEveryFlippedBit) {
  const Key256 key(hex("000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"));
  const Bytes data = hex("00112233445566778899aabbccddeeff000102030405060708090a0b0c0d0e0f");
  const Bytes wrapped = aes_key_wrap(key, data);
  EXPECT_EQ(to_hex(wrapped), "28c9f404c4b810f4cbccb35cfb87f8263f5786e2d80ed326cbc7f0e71a99f43bfb988b9b7a02dd21");
  EXPECT_TRUE(equal_in_constant_time(aes_key_unwrap(key, wrapped).value(), data));
  for (size_t bit = 0; bit < 8 * wrapped.size(); ++bit) {
    Bytes changed = wrapped;
    changed[bit / 8] ^= 1U << (bit % 8);
    EXPECT_FALSE(aes_key_unwrap(key, changed)) << bit;
  }
}

}  // namespace
}  // namespace gpucryptfs
