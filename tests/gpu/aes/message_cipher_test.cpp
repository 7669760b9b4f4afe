#include <deque>
#include <thread>
#include <utility>

#include "common/text.hpp"
#include "crypto/message_cipher.hpp"
#include "tests/gpu/aes/emulated_queue.hpp"
#include "tests/gpu/support/test_device.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

using enum AesMode;

constexpr std::array kModes{ecb, ctr, cbc, cfb, gcm};
constexpr uint8_t kUntouched = 0xee;

AesIv iv_of(ByteView bytes) {
  AesIv iv{};
  std::ranges::copy(bytes, iv.begin());
  return iv;
}

struct MessageShape {
  AesMode mode;
  size_t size;  // Rounded down where the mode takes whole blocks.
  size_t key_size = 32;
  size_t plain_offset = 0;
  size_t cipher_offset = 0;
  size_t iv_size = 12;
  size_t associated_size = 0;
};

// Seeded messages, each with a key of its own, and with guard bytes round both its ends.
class MessageSet {
 public:
  MessageSet(HostBuffers& buffers, const std::vector<MessageShape>& shapes, uint64_t seed = 1) {
    size_t total = 0;
    for (const MessageShape& shape : shapes) total += round_up(shape.size, kGuard) + 2 * kGuard;
    plain_ = buffers.allocate(total + kGuard);
    cipher_ = buffers.allocate(total + kGuard);
    std::ranges::fill(plain_->bytes(), kUntouched);
    size_t at = kGuard;
    for (const MessageShape& shape : shapes) {
      const size_t size = shape.mode == ecb || shape.mode == cbc ? shape.size / 16 * 16 : shape.size;
      const MutableBytes input = plain_->bytes().subspan(at + shape.plain_offset, size);
      std::ranges::copy(seeded_bytes(size, ++seed), input.begin());
      AesMessage& message = messages.emplace_back(AesMessage{.mode = shape.mode, .input = input});
      message.key = held_.emplace_back(seeded_bytes(shape.key_size, ++seed));
      message.iv = iv_of(seeded_bytes(kAesBlockSize, ++seed));
      message.output = &cipher_->bytes()[at + shape.cipher_offset];
      message.iv_size = shape.iv_size;
      message.associated = held_.emplace_back(seeded_bytes(shape.associated_size, ++seed));
      message.tag = message.output + size;
      at += round_up(shape.size, kGuard) + 2 * kGuard;
    }
  }

  void expect_encrypted_as_by_openssl(MessageCipher& cipher) {
    const Bytes expected = result_of(*cipher_, [&] { make_cpu_message_cipher()->encrypt(messages); });
    expect_equal(result_of(*cipher_, [&] { cipher.encrypt(messages); }), expected);
  }

  // The messages that `forged` numbers are to come out as zeros.
  void expect_decrypted(MessageCipher& cipher, const std::vector<size_t>& forged = {}) {
    std::vector<AesMessage> reversed = messages;
    for (AesMessage& message : reversed) {
      uint8_t* plain = &plain_->bytes()[message.input.data() - plain_->bytes().data()];
      message.input = {std::exchange(message.output, plain), message.input.size()};
    }
    for (const size_t i : forged) std::fill_n(reversed[i].output, reversed[i].input.size(), 0);
    const Bytes expected(plain_->bytes().begin(), plain_->bytes().end());
    const auto decrypt = [&] { cipher.decrypt(reversed); };
    const auto refuse = [&] { EXPECT_EQ(error_from(decrypt).failure(), Failure::damage); };
    expect_equal(forged.empty() ? result_of(*plain_, decrypt) : result_of(*plain_, refuse), expected);
  }

  void expect_round_trip(MessageCipher& cipher) {
    expect_encrypted_as_by_openssl(cipher);
    expect_decrypted(cipher);
  }

  std::vector<AesMessage> messages;

 private:
  static constexpr size_t kGuard = 128;

  static Bytes result_of(const HostBuffer& buffer, const std::function<void()>& work) {
    std::ranges::fill(buffer.bytes(), kUntouched);
    work();
    return {buffer.bytes().begin(), buffer.bytes().end()};
  }

  static void expect_equal(const Bytes& actual, const Bytes& expected) {
    EXPECT_TRUE(actual == expected) << "from byte " << std::ranges::mismatch(actual, expected).in1 - actual.begin();
  }

  std::unique_ptr<HostBuffer> plain_;
  std::unique_ptr<HostBuffer> cipher_;
  std::deque<Bytes> held_;
};

void pretend_to_pin(HostBuffers& buffers) {
  buffers.pin_with([](MutableBytes memory) { return Pin(Pin(), memory.data()); });
}

class Messages : public testing::TestWithParam<std::string_view> {
 protected:
  static bool on_gpu() { return GetParam().starts_with("gpu"); }

  void SetUp() override {
    const bool pinned = GetParam().ends_with("pinned");
    if (GetParam() == "cpu") {
      cipher_ = make_cpu_message_cipher();
    } else if (!on_gpu()) {
      card_.four_tables = pinned;
      if (pinned) pretend_to_pin(buffers_);
      cipher_ = make_emulated_message_cipher(card_, &buffers_);
    } else {
      SKIP_UNLESS_GPU();
#if GPUCRYPTFS_HAS_CUDA
      if (pinned) buffers_.pin_with([](MutableBytes memory) { return pin_for(test_device(), memory); });
      const bool small = GetParam().starts_with("gpu_small");
      cipher_ = make_gpu_message_cipher(test_device(), &buffers_, small ? 64 * kKiB : SIZE_MAX,
                                        small ? kSmallChunks : aes::ChunkSizes{});
#endif
    }
  }

  void expect_answer(AesMessage message, ByteView plain, std::string_view answer) {
    Bytes encrypted(plain.size());
    message.input = plain;
    message.output = encrypted.data();
    cipher_->encrypt({&message, 1});
    EXPECT_EQ(to_hex(encrypted), answer);
    Bytes decrypted(plain.size());
    message.input = encrypted;
    message.output = decrypted.data();
    cipher_->decrypt({&message, 1});
    EXPECT_EQ(to_hex(decrypted), to_hex(plain));
  }

  EmulatedCard card_;
  HostBuffers buffers_;
  std::unique_ptr<MessageCipher> cipher_;
};

TEST_P(Messages, GiveTheAnswersOfSp800_38aAppendixF) {
  const std::array keys{hex("2b7e151628aed2a6abf7158809cf4f3c"),
                        hex("8e73b0f7da0e6452c810f32b809079e562f8ead2522c6b7b"),
                        hex("603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4")};
  const Bytes plain =
      hex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51"
          "30c81c46a35ce411e5fbc1191a0a52eff69f2445df4f9b17ad2b417be66c3710");
  const std::vector<std::tuple<AesMode, size_t, std::string_view>> answers{
      {ecb, 0,
       "3ad77bb40d7a3660a89ecaf32466ef97f5d3d58503b9699de785895a96fdbaaf"
       "43b1cd7f598ece23881b00e3ed0306887b0c785e27e8ad3f8223207104725dd4"},
      {ecb, 1,
       "bd334f1d6e45f25ff712a214571fa5cc974104846d0ad3ad7734ecb3ecee4eef"
       "ef7afd2270e2e60adce0ba2face6444e9a4b41ba738d6c72fb16691603c18e0e"},
      {ecb, 2,
       "f3eed1bdb5d2a03c064b5a7e3db181f8591ccb10d410ed26dc5ba74a31362870"
       "b6ed21b99ca6f4f9f153e7b1beafed1d23304b7a39f9f3ff067d8d8f9e24ecc7"},
      {cbc, 0,
       "7649abac8119b246cee98e9b12e9197d5086cb9b507219ee95db113a917678b2"
       "73bed6b8e3c1743b7116e69e222295163ff1caa1681fac09120eca307586e1a7"},
      {cbc, 1,
       "4f021db243bc633d7178183a9fa071e8b4d9ada9ad7dedf4e5e738763f69145a"
       "571b242012fb7ae07fa9baac3df102e008b0e27988598881d920a9e64f5615cd"},
      {cbc, 2,
       "f58c4c04d6e5f1ba779eabfb5f7bfbd69cfc4e967edb808d679f777bc6702c7d"
       "39f23369a9d9bacfa530e26304231461b2eb05e2c39be9fcda6c19078c6a9d1b"},
      {cfb, 0,
       "3b3fd92eb72dad20333449f8e83cfb4ac8a64537a0b3a93fcde3cdad9f1ce58b"
       "26751f67a3cbb140b1808cf187a4f4dfc04b05357c5d1c0eeac4c66f9ff7f2e6"},
      {cfb, 1,
       "cdc80d6fddf18cab34c25909c99a417467ce7f7f81173621961a2b70171d3d7a"
       "2e1e8a1dd59b88b1c8e60fed1efac4c9c05f9f9ca9834fa042ae8fba584b09ff"},
      {cfb, 2,
       "dc7e84bfda79164b7ecd8486985d386039ffed143b28b1c832113c6331e5407b"
       "df10132415e54b92a13ed0a8267ae2f975a385741ab9cef82031623d55b1e471"},
      {ctr, 0,
       "874d6191b620e3261bef6864990db6ce9806f66b7970fdff8617187bb9fffdff"
       "5ae4df3edbd5d35e5b4f09020db03eab1e031dda2fbe03d1792170a0f3009cee"},
      {ctr, 1,
       "1abc932417521ca24f2b0459fe7e6e0b090339ec0aa6faefd5ccc2c6f4ce8e94"
       "1e36b26bd1ebc670d1bd1d665620abf74f78a7f6d29809585a97daec58c6b050"},
      {ctr, 2,
       "601ec313775789a5b7a7f504bbf3d228f443e3ca4d62b59aca84e990cacaf5c5"
       "2b0930daa23de94ce87017ba2d84988ddfc9c58db67aada613c2dd08457941a6"},
  };
  for (const auto& [mode, key, answer] : answers) {
    const Bytes iv = hex(mode == ctr ? "f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff" : "000102030405060708090a0b0c0d0e0f");
    expect_answer({mode, keys.at(key), iv_of(iv)}, plain, answer);
  }
}

// McGrew and Viega, "The Galois/Counter Mode of Operation", test cases 4, 10, 16 and 17.
TEST_P(Messages, GiveTheAnswersOfTheGcmSpecification) {
  const Bytes key = hex("feffe9928665731c6d6a8f9467308308feffe9928665731c6d6a8f9467308308");
  const Bytes iv = hex("cafebabefacedbaddecaf888");
  const Bytes associated = hex("feedfacedeadbeeffeedfacedeadbeefabaddad2");
  const Bytes plain =
      hex("d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
          "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39");
  const std::vector<std::tuple<size_t, size_t, std::string_view, std::string_view>> answers{
      {16, 12, "5bc94fbc3221a5db94fae95ae7121a47",
       "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e"
       "21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"},
      {24, 12, "2519498e80f1478f37ba55bd6d27618c",
       "3980ca0b3c00e841eb06fac4872a2757859e1ceaa6efd984628593b40ca1e19c"
       "7d773d00c144c525ac619d18c84a3f4718e2448b2fe324d9ccda2710"},
      {32, 12, "76fc6ece0f4e1768cddf8853bb2d551b",
       "522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa"
       "8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662"},
      {32, 8, "3a337dbf46a792c45e454913fe2ea8f2",
       "c3762df1ca787d32ae47c13bf19844cbaf1ae14d0b976afac52ff7d79bba9de0"
       "feb582d33934a4f0954cc2363bc73f7862ac430e64abe499f47c9b1f"},
  };
  for (const auto& [key_size, iv_size, right_tag, answer] : answers) {
    Bytes tag(kAesBlockSize);
    expect_answer({gcm, ByteView(key).first(key_size), iv_of(iv), {}, nullptr, iv_size, associated, tag.data()}, plain,
                  answer);
    EXPECT_EQ(to_hex(tag), right_tag);
  }
}

TEST_P(Messages, EqualOpensslAtAwkwardLengthsAndOffsets) {
  std::vector<MessageShape> shapes;
  for (const AesMode mode : kModes) {
    for (const size_t size : {0, 1, 15, 16, 17, 129, 511, 528, 4095, 4096, 4113, 8207}) {
      const size_t n = shapes.size();
      shapes.push_back(
          {mode, size, 16 + 8 * (n % 3), n % 5 == 0 ? 3U : 0, n % 7 == 0 ? 8U : 16, 1 + n * 5 % 16, n * 7 % 40});
    }
  }
  MessageSet(buffers_, shapes).expect_round_trip(*cipher_);
  MessageSet(buffers_, {}).expect_round_trip(*cipher_);
}

TEST_P(Messages, SpanSeveralChunks) {
  const bool large = on_gpu() && !GetParam().starts_with("gpu_small");
  const size_t size = (large ? 17 * kMiB : 40 * kKiB) + 21;
  MessageSet(buffers_, {{ecb, size, 16}, {ctr, size, 24, 1}, {ctr, size}, {gcm, size, 32, 0, 0, 16, 5000}})
      .expect_round_trip(*cipher_);
  MessageSet chained(buffers_, {{cbc, size, 24}, {cfb, size, 16, 0, 5}});
  chained.expect_encrypted_as_by_openssl(*make_cpu_message_cipher());
  chained.expect_decrypted(*cipher_);
}

TEST_P(Messages, CarryTheCounterThroughAll128Bits) {
  MessageSet set(buffers_, std::vector<MessageShape>(8, {ctr, 4500}));
  for (size_t i = 0; i < set.messages.size(); ++i) {
    AesIv& iv = set.messages[i].iv;
    std::fill(iv.end() - 4 * (1 + i / 2), iv.end(), 0xff);
    iv.back() = i % 2 == 0 ? 0xff : 0x51 * (i / 2);
  }
  set.expect_round_trip(*cipher_);
}

TEST_P(Messages, ChainManyMessagesOfUnequalLengths) {
  std::vector<MessageShape> shapes(on_gpu() ? 5000 : 140);
  for (size_t i = 0; i < shapes.size(); ++i) {
    shapes[i] = {i % 2 == 0 ? cbc : cfb, i * 37 % (on_gpu() ? 9000 : 200)};
  }
  MessageSet(buffers_, shapes).expect_encrypted_as_by_openssl(*cipher_);
}

TEST_P(Messages, GiveZerosForForgeriesAndDecryptTheRest) {
  MessageSet set(buffers_, std::vector<MessageShape>(6, {gcm, 100, 32, 0, 0, 12, 20}));
  set.expect_encrypted_as_by_openssl(*cipher_);
  set.messages[0].output[99] ^= 1;
  set.messages[1].tag[15] ^= 0x80;
  set.messages[3].iv[0] ^= 1;
  set.messages[4].associated = set.messages[4].associated.first(19);
  set.expect_decrypted(*cipher_, {0, 1, 3, 4});
}

TEST_P(Messages, RefuseWhatIsMalformed) {
  const Bytes key(32);
  Bytes bytes(64);
  const ByteView block = ByteView(bytes).first(16);
  for (const AesMessage& message : std::vector<AesMessage>{{ctr, ByteView(key).first(20), {}, block, &bytes[32]},
                                                           {cbc, key, {}, block.first(15), &bytes[32]},
                                                           {ctr, key, {}, block, &bytes[15]},
                                                           {gcm, key, {}, block, &bytes[32], 12, {}, nullptr},
                                                           {gcm, key, {}, block, &bytes[32], 0, {}, &bytes[48]}}) {
    EXPECT_THROW(cipher_->encrypt({&message, 1}), std::invalid_argument);
  }
}

TEST_P(Messages, ServeManyThreads) {
  const size_t size = on_gpu() ? 5 * kMiB : 5000;
  std::array<std::jthread, 5> threads;
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread(
        [this, size, i] { MessageSet(buffers_, {{ctr, size + i}, {ecb, 64}}, 100 * i).expect_round_trip(*cipher_); });
  }
}

INSTANTIATE_TEST_SUITE_P(Aes, Messages,
                         testing::Values("cpu", "emulated_pinned", "emulated_staged", "gpu_pinned", "gpu_staged",
                                         "gpu_small_pinned"),
                         [](const auto& tested) { return std::string(tested.param); });

// A warp prepares its counters for 31 tiles at a time.
TEST(LongMessageJobs, CountOnPastThePreparedTiles) {
  HostBuffers buffers;
  pretend_to_pin(buffers);
  MessageSet set(buffers, {{ctr, 8 * 132 * kKiB, 16}});
  set.messages[0].iv = iv_of(hex("00ffffffffffffffffffffffffffe123"));  // It carries in the 31st.
  EmulatedCard card;
  set.expect_encrypted_as_by_openssl(
      *make_emulated_message_cipher(card, &buffers, {.copied_job = 132 * kKiB, .smallest_copied_message = kMiB}));
}

TEST(MessageFailures, LeaveNoWorkQueuedAndNoKeyBehind) {
  HostBuffers buffers;
  pretend_to_pin(buffers);
  MessageSet set(buffers, {{ctr, 32 * kKiB}, {gcm, 20}});
  int64_t failures = 0;
  for (bool failed = true; failed; ++failures) {
    EmulatedCard card{.calls_before_failure = failures};
    auto cipher = make_emulated_message_cipher(card, &buffers);
    try {
      cipher->encrypt(set.messages);
      failed = false;
    } catch (const GpuError&) {
      EXPECT_EQ(card.pending, 0) << "failing call " << failures;
      if (failures % 8 == 0) set.expect_encrypted_as_by_openssl(*cipher);
    }
    cipher.reset();
    EXPECT_FALSE(card.left_a_key) << "failing call " << failures;
  }
  EXPECT_GT(failures, 20);
}

}  // namespace
}  // namespace gpucryptfs
