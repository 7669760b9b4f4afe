#include <openssl/evp.h>

#include <cstring>
#include <deque>
#include <thread>

#include "common/openssl.hpp"
#include "gpu/aes/ghash.hpp"
#include "tests/gpu/aes/ciphers.hpp"
#include "tests/gpu/support/test_device.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

constexpr uint8_t kUntouchedByte = 0xee;

Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> openssl_context(const EVP_CIPHER* cipher, const Key256& key,
                                                           const uint8_t* iv = nullptr) {
  auto context = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), "context");
  check_openssl(EVP_EncryptInit(context.get(), cipher, key.data(), iv), "key");
  return context;
}

// Appends IV, data and tag, in the obvious way.
void append_reference_page(Bytes& stored, const PageKey& key, uint64_t number, ByteView iv, ByteView plain) {
  const bool cbc = key.mode == PageMode::aes_256_cbc;
  Bytes associated(cbc ? 16 : 8);
  store_big_endian(associated.data(), number);
  stored.insert(stored.end(), iv.begin(), iv.end());
  stored.resize(stored.size() + plain.size() + kPageTagSize);
  uint8_t* tag = &stored[stored.size() - kPageTagSize];
  uint8_t* data = tag - plain.size();
  int size = 0;
  if (cbc) {
    const auto chain = openssl_context(EVP_aes_256_cbc(), key.cipher_key, iv.data());
    check_openssl(EVP_EncryptUpdate(chain.get(), data, &size, plain.data(), plain.size()), "CBC");
    associated.insert(associated.end(), data, tag);
  }
  const auto context = openssl_context(EVP_aes_256_gcm(), cbc ? key.mac_key : key.cipher_key);
  check_openssl(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_SET_IVLEN, kPageIvSize, nullptr), "IV size");
  check_openssl(EVP_EncryptInit(context.get(), nullptr, nullptr, iv.data()), "IV");
  check_openssl(EVP_EncryptUpdate(context.get(), nullptr, &size, associated.data(), associated.size()), "number");
  if (!cbc) check_openssl(EVP_EncryptUpdate(context.get(), data, &size, plain.data(), plain.size()), "data");
  check_openssl(EVP_EncryptFinal_ex(context.get(), tag, &size), "end");
  check_openssl(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_GET_TAG, kPageTagSize, tag), "tag");
}

aes::Block aes_block(const PageKey& key, aes::Block block) {
  auto* bytes = reinterpret_cast<uint8_t*>(&block);
  int size = 0;
  check_openssl(EVP_EncryptUpdate(openssl_context(EVP_aes_256_ecb(), key.cipher_key).get(), bytes, &size, bytes, 16),
                "block");
  return block;
}

// Solves J0 = IV H^2 + length H.
aes::Block iv_giving(const PageKey& key, const aes::Block& first_counter) {
  const aes::Element hash_key = element_of(aes_block(key, {}));
  aes::Element inverse{{1}};  // H^(2^128 - 2)
  aes::Element square = hash_key;
  for (int bit = 1; bit < 128; ++bit) {
    square = square * square;
    inverse = inverse * square;
  }
  return block_of((element_of(first_counter) * inverse + element_of(aes::big_endian_pair(0, 128))) * inverse);
}

struct Shape {
  size_t pages = 1;
  uint64_t first_page = 0;
  size_t prefix = 0;
  size_t stored_offset = 0;
  size_t plain_offset = 0;
};

// Runs of seeded data, each with a key and buffers of its own.
class Batch {
 public:
  Batch(HostBuffers& buffers, PageMode mode, const std::vector<Shape>& shapes, uint64_t seed = 1) {
    for (const Shape& shape : shapes) {
      keys.push_back({mode, Key256(seeded_bytes(32, ++seed)), Key256(seeded_bytes(32, ++seed))});
      PageRun& run = runs.emplace_back(PageRun{&keys.back(), shape.first_page, shape.pages, shape.prefix});
      run.stored = allocate(buffers, shape.stored_offset, shape.pages * kPageSize);
      run.plain = allocate(buffers, shape.plain_offset, run.plain_size());
      std::ranges::copy(plains_.emplace_back(seeded_bytes(run.plain_size(), ++seed)), run.plain);
      states.resize(states.size() + shape.pages);
    }
    ivs = seeded_bytes(states.size() * kPageIvSize, ++seed);
  }

  void expect_encrypted_as_by_openssl(PageCipher& cipher) {
    cipher.encrypt(runs, ivs);
    const uint8_t* iv = ivs.data();
    for (size_t r = 0; r < runs.size(); ++r) {
      Bytes expected(runs[r].prefix_size, kUntouchedByte);
      ByteView plain = plains_[r];
      for (size_t i = 0; i < runs[r].page_count; ++i, iv += kPageIvSize) {
        const size_t size = kPageDataSize - expected.size() % kPageSize;
        append_reference_page(expected, *runs[r].key, runs[r].first_page + i, {iv, kPageIvSize}, plain.first(size));
        plain = plain.subspan(size);
      }
      expect_written(runs[r].stored, expected, r);
    }
  }

  // With one state for each run, which all its pages are to have.
  void expect_decrypted(PageCipher& cipher, const std::vector<PageState>& expected) {
    for (const PageRun& run : runs) std::fill_n(run.plain, run.plain_size(), kUntouchedByte);
    std::ranges::fill(states, PageState{kUntouchedByte});
    cipher.decrypt(runs, states);
    auto state = states.begin();
    for (size_t r = 0; r < runs.size(); ++r) {
      for (size_t i = 0; i < runs[r].page_count; ++i) ASSERT_EQ(*state++, expected[r]) << "run " << r << ", page " << i;
      expect_written(runs[r].plain, expected[r] == PageState::intact ? plains_[r] : Bytes(plains_[r].size()), r);
    }
  }

  void expect_round_trip(PageCipher& cipher) {
    expect_encrypted_as_by_openssl(cipher);
    expect_decrypted(cipher, std::vector(runs.size(), PageState::intact));
  }

  std::deque<PageKey> keys;
  std::vector<PageRun> runs;
  Bytes ivs;
  std::vector<PageState> states;

 private:
  static constexpr size_t kGuard = 128;

  uint8_t* allocate(HostBuffers& buffers, size_t offset, size_t size) {
    const MutableBytes bytes = memory_.emplace_back(buffers.allocate(offset + size + 2 * kGuard))->bytes();
    std::ranges::fill(bytes, kUntouchedByte);
    return bytes.data() + kGuard + offset;
  }

  static void expect_written(const uint8_t* actual, const Bytes& expected, size_t run) {
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), actual)) << "run " << run;
    EXPECT_EQ(std::count(actual - kGuard, actual, kUntouchedByte), kGuard) << "before run " << run;
    actual += expected.size();
    EXPECT_EQ(std::count(actual, actual + kGuard, kUntouchedByte), kGuard) << "after run " << run;
  }

  std::vector<Bytes> plains_;
  std::vector<std::unique_ptr<HostBuffer>> memory_;
};

class Pages : public testing::TestWithParam<std::tuple<CipherUnderTest, PageMode>> {
 protected:
  void SetUp() override {
    if (tested_.needs_gpu()) {
      SKIP_UNLESS_GPU();
    }
    cipher_ = tested_.make(buffers_);
  }

  const CipherUnderTest tested_ = std::get<0>(GetParam());
  const PageMode mode_ = std::get<1>(GetParam());
  HostBuffers buffers_;
  std::unique_ptr<PageCipher> cipher_;
};

TEST_P(Pages, EqualOpensslUnderManyKeysAndPageNumbers) {
  Batch(buffers_, mode_, {{5}, {1, 0xffffffff}, {0}, {3, 0xfffffffe}, {1, UINT64_MAX}, {2, 0x0102030405060708}, {1}})
      .expect_round_trip(*cipher_);
  Batch(buffers_, mode_, {}).expect_round_trip(*cipher_);
}

TEST_P(Pages, MixWithTheOtherModeInOneCall) {
  Batch batch(buffers_, mode_, {{2}, {1}, {1, 0, 512}, {2}});
  batch.keys[1].mode = PageMode::aes_256_gcm;
  batch.keys[2].mode = PageMode::aes_256_cbc;
  batch.expect_round_trip(*cipher_);
}

TEST_P(Pages, LeaveThePrefixAlone) {
  std::vector<Shape> shapes;
  for (const size_t prefix : {16, 480, 496, 512, 528, 1024, 3568, 3584, 4048}) shapes.push_back({2, 0, prefix});
  Batch(buffers_, mode_, shapes).expect_round_trip(*cipher_);
}

TEST_P(Pages, TakeAnyAlignment) {
  Batch(buffers_, mode_,
        {{2, 0, 0, 1, 0}, {2, 0, 0, 0, 3}, {1, 0, 512, 8, 4}, {1, 0, 0, 112, 112}, {2, 0, 16, 15, 127}})
      .expect_round_trip(*cipher_);
}

TEST_P(Pages, WrapTheCounterInItsLast32Bits) {
  const std::vector<uint32_t> steps_before_wrap{0, 1, 31, 100, 253, 254};
  Batch batch(buffers_, PageMode::aes_256_gcm, std::vector<Shape>(steps_before_wrap.size()));
  for (size_t i = 0; i < batch.runs.size(); ++i) {
    const aes::Block iv = iv_giving(batch.keys[i], aes::big_endian_pair(7, UINT64_MAX - steps_before_wrap[i]));
    std::memcpy(&batch.ivs[i * kPageIvSize], &iv, sizeof iv);
  }
  batch.expect_round_trip(*cipher_);

  // The first page did wrap: its first block was encrypted under the count zero.
  const PageRun& run = batch.runs[0];
  const aes::Block stream = aes_block(*run.key, aes::big_endian_pair(7, 0xffffffff00000000));
  for (size_t i = 0; i < sizeof stream; ++i) {
    EXPECT_EQ(run.stored[kPageIvSize + i] ^ run.plain[i], reinterpret_cast<const uint8_t*>(&stream)[i]);
  }
}

TEST_P(Pages, GiveZerosForAFlippedBitAnywhere) {
  // The IV, each lane, each row and each word of the tag.
  std::vector<size_t> places{0, 15, 4079, 4080, 4084, 4088, 4095};
  for (size_t lane = 0; lane < 32; ++lane) places.push_back(16 * (lane + 32 * (lane % 8)) + lane % 16);
  Batch batch(buffers_, mode_, std::vector<Shape>(places.size() + 1));
  batch.expect_encrypted_as_by_openssl(*cipher_);
  for (size_t i = 0; i < places.size(); ++i) batch.runs[i].stored[places[i]] ^= 1U << (i % 8);
  std::vector expected(places.size(), PageState::damaged);
  expected.push_back(PageState::intact);
  batch.expect_decrypted(*cipher_, expected);
}

TEST_P(Pages, GiveZerosForAnotherPlaceKeyOrTag) {
  Batch batch(buffers_, mode_, {{2}, {1}, {1}, {1}, {1}});
  batch.expect_encrypted_as_by_openssl(*cipher_);
  std::swap_ranges(batch.runs[0].stored, batch.runs[0].stored + kPageSize, batch.runs[0].stored + kPageSize);
  batch.runs[1].first_page = uint64_t{1} << 40;
  batch.runs[2].key = batch.runs[1].key;
  std::fill_n(batch.runs[3].stored + kPageSize - kPageTagSize, kPageTagSize, 0);
  using enum PageState;
  batch.expect_decrypted(*cipher_, {damaged, damaged, damaged, damaged, intact});
}

TEST_P(Pages, TellBlankFromNearlyBlank) {
  Batch batch(buffers_, mode_, {{2}, {1, 0, 528}, {1, 0, 528}, {1}, {1}});
  for (const PageRun& run : batch.runs) {
    std::fill(run.stored + run.prefix_size, run.stored + run.page_count * kPageSize, 0);
  }
  batch.runs[2].stored[528] = 1;
  batch.runs[3].stored[2000] = 1;
  batch.runs[4].stored[kPageSize - 1] = 1;
  using enum PageState;
  batch.expect_decrypted(*cipher_, {blank, blank, damaged, damaged, damaged});
}

TEST_P(Pages, RefuseAMalformedBatch) {
  Batch batch(buffers_, mode_, {{2}});
  EXPECT_THROW(cipher_->encrypt(batch.runs, ByteView(batch.ivs).first(kPageIvSize)), std::invalid_argument);
  batch.runs[0].prefix_size = 8;
  EXPECT_THROW(cipher_->decrypt(batch.runs, batch.states), std::invalid_argument);
}

// On the GPU the copy engines carry the long run, and with it the keys and states of its neighbours.
TEST_P(Pages, ALongRunKeepsNoKeyOrStateOfAnEarlierCall) {
  Batch batch(buffers_, mode_, {{2}, {tested_.needs_gpu() ? 4200U : 2U}, {3}});
  batch.expect_round_trip(*cipher_);
  batch.runs[1].key = batch.runs[0].key;
  using enum PageState;
  batch.expect_decrypted(*cipher_, {intact, damaged, intact});
}

// On the GPU these are cut into more chunks than there are channels.
TEST_P(Pages, ServeLargeCallsFromManyThreads) {
  const bool large = tested_.needs_gpu();
  std::array<std::jthread, 4> threads;
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([this, large, i] {
      Batch(buffers_, mode_, {{large ? 4200U : 2U, 0, 496, 0, i % 2}, {3, 9, 0, 0, i / 2}, {large ? 700U : 1U}},
            100 * i)
          .expect_round_trip(*cipher_);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Aes, Pages,
                         testing::Combine(testing::ValuesIn(ciphers_under_test()),
                                          testing::Values(PageMode::aes_256_gcm, PageMode::aes_256_cbc)),
                         [](const auto& tested) {
                           return std::string(std::get<0>(tested.param).name) +
                                  (std::get<1>(tested.param) == PageMode::aes_256_gcm ? "_gcm" : "_cbc");
                         });

}  // namespace
}  // namespace gpucryptfs
