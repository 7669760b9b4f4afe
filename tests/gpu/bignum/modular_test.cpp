// One suite for every ModularEngine. OpenSSL's is held to plain integers, and the others to OpenSSL's.
#include <fmt/format.h>

#include <optional>
#include <set>

#include "crypto/modular_engine.hpp"
#include "engine/engine.hpp"
#include "tests/gpu/bignum/backends.hpp"
#include "tests/gpu/bignum/emulated_rsa.hpp"
#include "tests/gpu/bignum/test_keys.hpp"
#include "tests/gpu/support/test_device.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

using enum Primality;

enum class Place : uint8_t { openssl, emulator, gpu };

struct Where {
  Place place;
  BackendLimits limits;
};

std::vector<Where> everywhere() {
  std::vector<Where> all{{Place::openssl, {RsaBackend::automatic, 0, 1024}}};
  for (const BackendLimits& limits : kBackends) {
    all.push_back({Place::emulator, limits});
    all.push_back({Place::gpu, limits});
  }
  return all;
}

std::string name_of_place(const testing::TestParamInfo<Where>& info) {
  constexpr std::array kNames = {"openssl", "emulator", "gpu"};
  return fmt::format("{}_{}", kNames.at(static_cast<size_t>(info.param.place)), name_of(info.param.limits.backend));
}

Bytes words(std::initializer_list<uint32_t> values) {
  Bytes bytes(4 * values.size());
  for (size_t i = 0; i < values.size(); ++i) store_big_endian(&bytes[4 * i], values.begin()[i]);
  return bytes;
}

Bytes plain(const ModularResults& results) { return {results.outputs.begin(), results.outputs.end()}; }

// Moduli of all ones, of nearly all zeros, and of runs, with operands from the ends of their range and of runs.
struct AwkwardBatch {
  AwkwardBatch(size_t modulus_bits, size_t count, bool odd) : bits(modulus_bits) {
    const size_t size = divide_rounding_up(bits, 8);
    const unsigned top = 1U << (bits - 1) % 8;
    for (size_t i = 0; i < count; ++i) {
      Bytes modulus = i < 2 ? Bytes(size, i == 0 ? 0xff : 0) : runs_of_bits(size, bits + i);
      modulus.front() = (modulus.front() & (top - 1)) | top;
      modulus.back() = odd || i == 0 ? modulus.back() | 1U : modulus.back() & 0xfeU;
      for (Bytes* operands : {&left, &right}) {
        const size_t seed = 2 * i + (operands == &left ? 0 : 1);
        Bytes operand = i % 4 == 3 ? seeded_bytes(size, seed) : runs_of_bits(size, seed);
        operand.front() &= top - 1;
        if (i < 2 && modulus.back() % 2 == 1) (operand = modulus).back() -= seed == 1 ? 2 : 1;
        if (seed % 11 == 8) operand = Bytes(size);
        operands->insert(operands->end(), operand.begin(), operand.end());
      }
      numbers.insert(numbers.end(), modulus.begin(), modulus.end());
    }
  }

  [[nodiscard]] Moduli moduli() const { return {bits, numbers}; }

  size_t bits;
  Bytes numbers, left, right;
};

class Modular : public testing::TestWithParam<Where> {
 protected:
  void SetUp() override {
    const RsaBackend backend = GetParam().limits.backend;
    if (GetParam().place == Place::emulator) {
      emulated_ = make_emulated_modular(backend);
      engine_ = emulated_.get();
      return;
    }
    if (on_card()) SKIP_UNLESS_GPU();
    const EngineChoice choice = on_card() ? EngineChoice::gpu : EngineChoice::cpu;
    engine_ = &real_.emplace(EngineOptions{.choice = choice, .rsa_backend = backend}).modular();
  }

  static bool on_card() { return GetParam().place == Place::gpu; }
  static bool has_barrett() {
    return GetParam().place == Place::openssl || GetParam().limits.backend == RsaBackend::int32;
  }

  // The emulator is slow, so it stops at `most_on_host`.
  static std::vector<size_t> sizes(size_t most_on_host) {
    std::vector<size_t> all{8, 33, 127, 521, 1023, 1024, 1025, 2048, 3072, 4096, 6001, 8192, 16128};
    std::erase_if(all, [&](size_t bits) {
      return bits > GetParam().limits.most_modular_bits || (!on_card() && bits > most_on_host);
    });
    return all;
  }

  // `call` is given this engine and then OpenSSL's.
  template <typename Call>
  void expect_as_openssl(size_t most_on_host, bool odd, Call call) {
    for (const size_t bits : sizes(most_on_host)) {
      const AwkwardBatch batch(bits, on_card() && bits <= 2048 ? 41 : 5, odd);
      const ModularResults results = call(*engine_, batch);
      const ModularResults expected = call(*make_cpu_modular(), batch);
      EXPECT_EQ(std::ranges::count(expected.outcomes, ModularOutcome::out_of_range) +
                    std::ranges::count(expected.outcomes, ModularOutcome::bad_modulus),
                0);
      EXPECT_EQ(results.outcomes, expected.outcomes) << bits;
      EXPECT_TRUE(results.outputs == expected.outputs) << bits;
    }
  }

  std::optional<Engine> real_;
  std::unique_ptr<ModularEngine> emulated_;
  ModularEngine* engine_ = nullptr;
};
INSTANTIATE_TEST_SUITE_P(All, Modular, testing::ValuesIn(everywhere()), name_of_place);

TEST_P(Modular, GivesKnownAnswers) {
  const Bytes prime = words({4294967291});
  const Moduli moduli{32, prime};
  EXPECT_EQ(plain(engine_->multiply(moduli, words({65536, 4294967290}), words({65536, 4294967290}))), words({5, 1}));
  EXPECT_EQ(plain(engine_->power(moduli, words({2, 7, 0, 3}), words({33, 4294967290, 0, 4294967295}))),
            words({10, 1, 1, 243}));
  EXPECT_EQ(plain(engine_->invert(moduli, words({2, 1, 4294967290}))), words({2147483646, 1, 4294967290}));
}

TEST_P(Modular, ProductsMatchOpenSsl) {
  expect_as_openssl(8192, true, [](ModularEngine& engine, const AwkwardBatch& batch) {
    return engine.multiply(batch.moduli(), batch.left, batch.right);
  });
}

TEST_P(Modular, PowersMatchOpenSsl) {
  expect_as_openssl(127, true, [](ModularEngine& engine, const AwkwardBatch& batch) {
    return engine.power(batch.moduli(), batch.left, batch.right);
  });
}

TEST_P(Modular, InversesMatchOpenSsl) {
  expect_as_openssl(
      GetParam().limits.backend == RsaBackend::int32 ? 1025 : 33, true,
      [](ModularEngine& engine, const AwkwardBatch& batch) { return engine.invert(batch.moduli(), batch.left); });
}

TEST_P(Modular, BarrettTakesEvenModuliOrIsRefused) {
  const Bytes even = words({4294967294});
  const auto multiply = [&] {
    return engine_->multiply({32, even}, words({65536}), words({65537}), Reduction::barrett);
  };
  if (!has_barrett()) {
    EXPECT_EQ(error_from(multiply).failure(), Failure::usage);
    return;
  }
  EXPECT_EQ(plain(multiply()), words({65538}));
  expect_as_openssl(1025, false, [](ModularEngine& engine, const AwkwardBatch& batch) {
    return engine.multiply(batch.moduli(), batch.left, batch.right, Reduction::barrett);
  });
  expect_as_openssl(127, false, [](ModularEngine& engine, const AwkwardBatch& batch) {
    return engine.power(batch.moduli(), batch.left, batch.right, Reduction::barrett);
  });
}

TEST_P(Modular, ABadItemSparesItsBatch) {
  constexpr uint32_t kOdd = 4294967295;
  const Bytes moduli = words({kOdd - 1, kOdd, 0x7fffffff, kOdd, kOdd, kOdd});
  const ModularResults products =
      engine_->multiply({32, moduli}, words({2, 2, 2, kOdd, 2, 4}), words({3, 3, 3, 3, kOdd, 5}));
  EXPECT_EQ(products.outcomes,
            (std::vector{ModularOutcome::bad_modulus, ModularOutcome::done, ModularOutcome::bad_modulus,
                         ModularOutcome::out_of_range, ModularOutcome::out_of_range, ModularOutcome::done}));
  EXPECT_EQ(plain(products), words({0, 6, 0, 0, 0, 20}));
  const ModularResults inverses = engine_->invert({32, words({kOdd})}, words({0, 2, 65537}));
  EXPECT_EQ(inverses.outcomes,
            (std::vector{ModularOutcome::no_inverse, ModularOutcome::done, ModularOutcome::no_inverse}));
  EXPECT_EQ(plain(inverses), words({0, 2147483648, 0}));
}

TEST_P(Modular, RefusesWhatCannotBeABatch) {
  for (const size_t bits : {size_t{0}, kLeastModularBits - 1, kMostModularBits + 1}) {
    EXPECT_EQ(error_from([&] { engine_->multiply({bits, {}}, {}, {}); }).failure(), Failure::usage);
  }
  if (const size_t bits = GetParam().limits.most_modular_bits + 1; GetParam().place != Place::openssl) {
    EXPECT_EQ(error_from([&] { engine_->multiply({bits, {}}, {}, {}); }).failure(), Failure::usage);
  }
  EXPECT_EQ(error_from([&] { engine_->test_primes({32, {}}, 0); }).failure(), Failure::usage);
  EXPECT_THROW(engine_->multiply({32, Bytes(4)}, Bytes(4), Bytes(8)), std::invalid_argument);
  EXPECT_THROW(engine_->multiply({32, Bytes(8)}, Bytes(12), Bytes(12)), std::invalid_argument);
  EXPECT_THROW(engine_->test_primes({32, Bytes(5)}, 1), std::invalid_argument);
  EXPECT_TRUE(engine_->power({32, {}}, {}, {}).outcomes.empty());
}

// 3215031751 is the least strong pseudoprime to the bases 2, 3, 5 and 7. 3221225473 is 3 * 2^30 + 1, a prime.
TEST_P(Modular, ARoundOfMillerRabinIsFooledOnlyByAStrongLiar) {
  if (GetParam().place == Place::emulator && GetParam().limits.backend == RsaBackend::double23) {
    GTEST_SKIP() << "too slow without a GPU";
  }
  const Bytes moduli = words({3215031751, 3215031751, 3221225473, 4294967295});
  const Bytes bases = words({7, 11, 5, 2});
  Bytes passed(moduli.size(), 9);
  engine_->compute({ModularOperation::witness, {32, moduli}, bases, bases, passed});
  EXPECT_EQ(passed, words({1, 0, 1, 0}));
}

TEST(ModularEngine, DrawsEveryBaseFromTwoToTwoBelowTheCandidate) {
  struct Recorder final : ModularEngine {
    void compute(const ModularWork& work) override { bases.insert(work.left.begin(), work.left.end()); }
    std::set<uint8_t> bases;
  } recorder;
  recorder.test_primes({8, Bytes{131}}, 10'000);
  EXPECT_EQ(recorder.bases.size(), 128U);
  EXPECT_EQ(*recorder.bases.begin(), 2);
  EXPECT_EQ(*recorder.bases.rbegin(), 129);
}

TEST_P(Modular, TellsPrimesFromComposites) {
  if (GetParam().place == Place::emulator) GTEST_SKIP() << "too slow without a GPU";
  EXPECT_EQ(engine_->test_primes({32, words({3215031751, 4294967291, 65537, 4294967294, 3221225473})}, 40),
            (std::vector{composite, probable_prime, wrong_length, composite, probable_prime}));
  for (const size_t bits : {2048, 4096}) {
    const TestKey key = test_key(bits, Primes::p_larger);
    EXPECT_EQ(engine_->test_primes({bits / 2, ByteView(key.crt_values).first(bits / 8)}, 3),
              std::vector(2, probable_prime));
    EXPECT_EQ(engine_->test_primes({bits, key.public_key.modulus}, 3), std::vector{composite});
  }
}

TEST_P(Modular, EachItemOfALongBatchKeepsItsPlace) {
  if (GetParam().place == Place::emulator) GTEST_SKIP() << "only the card takes a batch in rounds";
  constexpr uint32_t kCount = 30'011;
  constexpr uint64_t kPrime = 4294967291;
  Bytes numbers(size_t{4} * kCount);
  Bytes squares(numbers.size());
  for (size_t i = 0; i < kCount; ++i) {
    store_big_endian(&numbers[4 * i], static_cast<uint32_t>(i * 100'003));
    store_big_endian(&squares[4 * i], static_cast<uint32_t>(i * 100'003 * i * 100'003 % kPrime));
  }
  EXPECT_TRUE(plain(engine_->multiply({32, words({kPrime})}, numbers, numbers)) == squares);
}

}  // namespace
}  // namespace gpucryptfs
