#include <openssl/core_names.h>
#include <openssl/evp.h>

#include <cstring>

#include "common/digest.hpp"
#include "common/openssl.hpp"
#include "crypto/generator.hpp"
#include "tests/gpu/random/lone_drbg.hpp"
#include "tests/gpu/support/lane_emulator.hpp"
#include "tests/gpu/support/test_device.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs::rng {
namespace {

// Two requests to OpenSSL's own CTR_DRBG.
Bytes from_openssl(Bytes seed, size_t request_size) {
  const auto start = [](const char* name, EVP_RAND_CTX* parent, const OSSL_PARAM* parameters) {
    const auto kind = own<EVP_RAND_free>(EVP_RAND_fetch(nullptr, name, nullptr), name);
    auto context = own<EVP_RAND_CTX_free>(EVP_RAND_CTX_new(kind.get(), parent), name);
    check_openssl(EVP_RAND_CTX_set_params(context.get(), parameters), name);
    // A null personalization string would stand for OpenSSL's own.
    check_openssl(EVP_RAND_instantiate(context.get(), 256, 0, reinterpret_cast<const uint8_t*>(""), 0, nullptr), name);
    return context;
  };
  unsigned strength = 256;
  const OSSL_PARAM of_source[] = {OSSL_PARAM_uint(OSSL_RAND_PARAM_STRENGTH, &strength),
                                  OSSL_PARAM_octet_string(OSSL_RAND_PARAM_TEST_ENTROPY, seed.data(), seed.size()),
                                  OSSL_PARAM_END};
  const auto source = start("TEST-RAND", nullptr, of_source);
  std::string cipher = "AES-256-CTR";
  int use_df = 0;
  const OSSL_PARAM of_drbg[] = {OSSL_PARAM_utf8_string(OSSL_DRBG_PARAM_CIPHER, cipher.data(), cipher.size()),
                                OSSL_PARAM_int(OSSL_DRBG_PARAM_USE_DF, &use_df), OSSL_PARAM_END};
  const auto drbg = start("CTR-DRBG", source.get(), of_drbg);
  Bytes output(2 * request_size);
  for (const size_t at : {size_t{0}, request_size}) {
    check_openssl(EVP_RAND_generate(drbg.get(), &output[at], request_size, 256, 0, nullptr, 0), "generate");
  }
  return output;
}

class Drbg : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "gpu") return;
    SKIP_UNLESS_GPU();
  }

  static Bytes two_requests(const Bytes& seed, unsigned request_size) {
    LoneSeed words{};
    std::memcpy(&words, seed.data(), sizeof words);
    Bytes output(2 * request_size);
    if (GetParam() == "cpu") ctr_drbg_on_cpu(seed, request_size, output);
    if (GetParam() == "emulated") {
      emulate_kernel(1, lanes::kWarpSize, output_shared_bytes(1, 1),
                     [&] { make_two_requests(words, output.data(), request_size); });
    }
#if GPUCRYPTFS_HAS_CUDA
    if (GetParam() == "gpu") make_two_requests_on(test_device(), words, output);
#endif
    return output;
  }
};

// CAVP's first case for AES-256 with no derivation function and no reseed. It gives the second request.
TEST_P(Drbg, GivesNistsKnownAnswer) {
  const Bytes output = two_requests(hex("df5d73faa468649edda33b5cca79b0b05600419ccb7a879d"
                                        "dfec9db32ee494e5531b51de16a30f769262474c73bec010"),
                                    64);
  EXPECT_EQ(Bytes(output.begin() + 64, output.end()),
            hex("d1c07cd95af8a7f11012c84ce48bb8cb87189e99d40fccb1771c619bdf82ab22"
                "80b1dc2f2581f39164f7ac0c510494b3a43c41b7db17514c87b107ae793e01c5"));
}

TEST_P(Drbg, AgreesWithOpenssl) {
  for (const unsigned size : {1U, 17U, 1008U, 1024U, 1040U, kRequestSize}) {
    const Bytes seed = seeded_bytes(48, size);
    EXPECT_TRUE(two_requests(seed, size) == from_openssl(seed, size)) << size;
  }
}

TEST_P(Drbg, CarriesThroughAllOfTheCounter) {
  // Instantiation XORs the seed with AES-256's blocks 1 to 3 under the zero key. This is the third, which becomes V.
  const Bytes third = hex("726003ca37a62a74d1a2f58e7506358e");
  for (const size_t ones : {4, 8, 12, 16}) {
    for (const uint8_t last : {0xff, 0xfe, 0xd0, 0xbe, 0xbc}) {
      Bytes seed = seeded_bytes(48, ones);
      for (size_t i = 16 - ones; i < 16; ++i) seed[32 + i] = third[i] ^ (i == 15 ? last : 0xff);
      EXPECT_TRUE(two_requests(seed, 1072) == from_openssl(seed, 1072)) << ones << ' ' << int{last};
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Drbg, testing::Values("cpu", "emulated", "gpu"),
                         [](const auto& tested) { return tested.param; });

TEST(Output, EmulatedLaunchesMatchTheCpu) {
  const Key256 salt(seeded_bytes(32, 1));
  const Bytes conditioned = seeded_bytes(kConditionedSize, 2);
  const auto seed = std::bit_cast<Hash>(hmac_sha256(salt, {conditioned}));
  for (const Split& split : {Split(1, 4, 0), Split(3 * Split::kShareUnit - 5, 4, 70000), Split(140001, 2, 3)}) {
    Bytes expected(split.size + 32, 0xaa);
    Bytes output = expected;
    output_on_cpu(salt, conditioned, split, expected);
    emulate_kernel(2, 2 * lanes::kWarpSize, output_shared_bytes(4, 2),
                   [&] { write_output<4>(&seed, split, output.data()); });
    EXPECT_TRUE(output == expected) << split.size;
  }
}

}  // namespace
}  // namespace gpucryptfs::rng
