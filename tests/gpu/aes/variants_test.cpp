#include "crypto/message_cipher.hpp"
#include "tests/gpu/support/lane_emulator.hpp"
#include "tests/support/test_data.hpp"
#include "tools/bench/aes/variant_kernel.hpp"

namespace gpucryptfs::aes {
namespace {

template <size_t N>
void expect_as_openssl() {
  static constexpr VariantConstants kConstants = make_variant_constants();
  const Bytes input = seeded_bytes(160 * kAesBlockSize, N);
  const Bytes key(32);
  Bytes expected(input.size());
  const AesMessage message{AesMode::ctr, key, {}, input, expected.data()};
  make_cpu_message_cipher()->encrypt({&message, 1});
  Bytes actual(input.size());
  emulate_kernel(2, 64, sizeof kConstants,
                 [&] { run_variant<N>({input.data(), actual.data(), 160}, kConstants.word, kConstants.word); });
  EXPECT_TRUE(actual == expected) << nth_variant(N).bytes_per_thread << " bytes a thread";
}

// The benchmark itself checks all of them, on the GPU.
TEST(BenchmarkVariants, EqualOpensslAtEachWidth) {
  expect_as_openssl<8>();
  expect_as_openssl<11>();
  expect_as_openssl<24>();
  expect_as_openssl<31>();
}

}  // namespace
}  // namespace gpucryptfs::aes
