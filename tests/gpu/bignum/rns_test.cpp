// What is special to the residue number system. The suites of rsa_test.cpp and modular_test.cpp run it too.
#include <gtest/gtest.h>

#include "crypto/modular_engine.hpp"
#include "engine/engine.hpp"
#include "gpu/rns/rns_kernels.hpp"
#include "tests/gpu/bignum/emulated_rsa.hpp"
#include "tests/gpu/bignum/test_keys.hpp"
#include "tests/gpu/support/lane_emulator.hpp"
#include "tests/gpu/support/test_device.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs::bignum {
namespace {

const RnsTables& tables() { return emulated_rns_tables(); }

// Big-endian, with no leading zeros.
struct Modulus {
  void multiply_by(uint32_t factor) {
    uint64_t carry = 0;
    for (size_t i = bytes.size(); i-- > 0; carry >>= 8) bytes[i] = carry += uint64_t{bytes[i]} * factor;
    for (; carry != 0; carry >>= 8) bytes.insert(bytes.begin(), carry);
  }

  [[nodiscard]] size_t bits() const { return 8 * bytes.size() - std::countl_zero(bytes.front()); }
  [[nodiscard]] Moduli moduli() const { return {bits(), bytes}; }

  [[nodiscard]] Bytes less_one() const {
    Bytes result = bytes;
    --result.back();
    return result;
  }
  [[nodiscard]] Bytes operand(uint64_t seed) const {
    return number(bytes.size(), seeded_bytes(bytes.size() - 1, seed));
  }

  Bytes bytes{1};
};

Modulus odd_modulus(Bytes bytes, size_t bits) {
  const unsigned top = 1U << (bits - 1) % 8;
  bytes.front() = (bytes.front() & (top - 1)) | top;
  bytes.back() |= 1;
  return {std::move(bytes)};
}

Modulus product_of(const Channel* channels, size_t count, size_t stride = 1) {
  Modulus product;
  for (size_t i = 0; i < count; ++i) product.multiply_by(channels[i * stride].prime());
  return product;
}

void expect_product(ModularEngine& engine, const Modulus& modulus, const Bytes& left, const Bytes& right) {
  const ModularResults results = engine.multiply(modulus.moduli(), left, right);
  EXPECT_EQ(results.outcomes, std::vector{ModularOutcome::done});
  EXPECT_TRUE(results.outputs == make_cpu_modular()->multiply(modulus.moduli(), left, right).outputs) << modulus.bits();
}

TEST(RnsChannel, AgreesWithDivisionAtTheEndsOfItsRange) {
  for (const Channel channel : {tables().first[0], tables().second[kMostChannels - 1], Channel{65535}}) {
    const uint64_t prime = channel.prime();
    for (const uint64_t value : {uint64_t{0}, prime - 1, prime, 2 * prime, prime * prime - 1, prime << 32, ~0UL}) {
      EXPECT_EQ(channel.reduce(value), value % prime);
      const uint32_t rest = value % prime;
      EXPECT_EQ(channel.add(rest, prime - 1), (rest + prime - 1) % prime);
      EXPECT_EQ(channel.subtract(rest, prime - 1), (rest + 1) % prime);
      EXPECT_LT(static_cast<uint64_t>((__uint128_t{rest} << 64) / prime) - channel.fraction(rest), 5);
    }
  }
}

TEST(RnsTables, HoldDistinctPrimesAndTheirInverses) {
  Bytes primes;
  uint32_t deficit = 0;
  for (const std::span<const Channel> base : {std::span<const Channel>(tables().first), {tables().second}}) {
    for (const Channel channel : base) {
      ASSERT_GT(channel.deficit, std::exchange(deficit, channel.deficit));
      primes.resize(primes.size() + 4);
      store_big_endian(&primes[primes.size() - 4], channel.prime());
    }
  }
  EXPECT_LT(deficit, 1U << 16);
  EXPECT_EQ(make_cpu_modular()->test_primes({32, primes}, 4),
            std::vector(primes.size() / 4, Primality::probable_prime));
  size_t wrong = 0;
  for (unsigned i = 0; i < kFirstCandidates; ++i) {
    for (unsigned j = 0; j < kMostChannels; ++j) {
      const uint64_t a = tables().first[i].prime();
      const uint64_t b = tables().second[j].prime();
      wrong += a * tables().first_inverses[i][j] % b != 1 || b * tables().second_inverses[j][i] % a != 1 ? 1 : 0;
    }
  }
  EXPECT_EQ(wrong, 0);
}

// The parameter says whether to use the GPU.
class Rns : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!GetParam()) return;
    SKIP_UNLESS_GPU();
    gpu_.emplace(EngineOptions{.choice = EngineChoice::gpu, .rsa_backend = RsaBackend::rns});
  }

  ModularEngine& engine() { return gpu_ ? gpu_->modular() : *emulated_; }

  bool passes_round(const Modulus& modulus, const Bytes& base) {
    Bytes passed(base.size(), 9);
    engine().compute({ModularOperation::witness, modulus.moduli(), base, base, passed});
    EXPECT_EQ(passed, number(base.size(), Bytes{static_cast<uint8_t>(passed.back() & 1)}));
    return passed.back() == 1;
  }

 private:
  std::optional<Engine> gpu_;
  std::unique_ptr<ModularEngine> emulated_ = make_emulated_modular(RsaBackend::rns);
};
INSTANTIATE_TEST_SUITE_P(All, Rns, testing::Bool(), [](const auto& on) { return on.param ? "gpu" : "emulator"; });

// 26, 1018 and 16122 bits leave their bases the least room, and one bit more the most. 1018 fills a warp.
TEST_P(Rns, MultipliesWithTheLeastAndTheMostRoom) {
  for (const size_t bits : {26, 27, 58, 59, 1018, 1019, 16122, 16128}) {
    const size_t size = divide_rounding_up(bits, 8);
    const Modulus largest = odd_modulus(Bytes(size, 0xff), bits);
    expect_product(engine(), largest, largest.less_one(), largest.less_one());
    const Modulus least = odd_modulus(Bytes(size), bits);
    expect_product(engine(), least, least.operand(1), least.less_one());
  }
}

TEST_P(Rns, TakesModuliMadeOfItsOwnPrimes) {
  Modulus square = product_of(tables().first, 3);
  square.multiply_by(tables().first[1].prime());
  // The third meets a factor again in each replacement, and the last uses the last candidates.
  for (const Modulus& modulus : {square, product_of(tables().first, 40, 2), product_of(tables().first + 40, 40),
                                 product_of(tables().second, 40), product_of(tables().first + 1, kMostRnsBits / 32)}) {
    expect_product(engine(), modulus, modulus.operand(2), modulus.operand(3));
  }
}

TEST_P(Rns, MillerRabinSpansWarps) {
  const TestKey key = test_key(2048);
  const ByteView p = key.value(CrtValue::p);
  Modulus modulus{Bytes(p.begin(), p.end())};
  EXPECT_TRUE(passes_round(modulus, modulus.operand(4)));
  EXPECT_TRUE(passes_round(modulus, modulus.operand(5)));
  modulus.multiply_by(tables().first[7].prime());
  EXPECT_FALSE(passes_round(modulus, modulus.operand(6)));
  EXPECT_TRUE(passes_round(modulus, modulus.less_one()));
}

// A whole exponent of this size would take the emulator a minute.
TEST(RnsKernel, RaisesTheLargestNumbersToAShortPowerAndWipesSharedMemory) {
  constexpr unsigned kSize = kMostRnsBits / 8;
  const Modulus modulus = odd_modulus(runs_of_bits(kSize, 7), kMostRnsBits);
  const Bytes base = modulus.operand(8);
  const Bytes exponent{0xf0, 0x9d};
  Bytes output(kSize);
  std::vector<uint32_t> scratch(kMostChannelThreads * RnsWindows::kWordsPerThread);
  bool wiped = false;
  emulate_kernel(1, kMostChannelThreads, ChannelBlock::kSharedBytes, [&] {
    {
      const RnsModular modular(tables(), {modulus.bytes.data(), kSize}, kMostRnsBits);
      const auto radix_squared = modular.radix_squared();
      const auto residue = modular.multiply(modular.load({base.data(), kSize}), radix_squared);
      const auto raised = rns_power(modular, radix_squared, residue, {exponent.data(), 2}, scratch.data());
      RnsModular::store(output.data(), kSize, modular.word_of(modular.multiply(raised, RnsModular::one())));
    }
    lanes::sync_block();
    wiped = std::count(lanes::shared_memory(), lanes::shared_memory() + ChannelBlock::kSharedBytes, 0) ==
            ChannelBlock::kSharedBytes;
  });
  EXPECT_TRUE(
      std::ranges::equal(output, make_cpu_modular()->power(modulus.moduli(), base, number(kSize, exponent)).outputs));
  EXPECT_TRUE(wiped);
}

// Every candidate divides zero.
TEST(RnsKernel, AModulusOfZeroStaysWithinTheTables) {
  const Bytes zero(8);
  emulate_kernel(1, lanes::kWarpSize, ChannelBlock::kSharedBytes, [&] {
    const RnsModular modular(tables(), {zero.data(), 8}, 64);
    EXPECT_LT(modular.block().candidate_of(lanes::thread_index()), kFirstCandidates);
  });
}

}  // namespace
}  // namespace gpucryptfs::bignum
