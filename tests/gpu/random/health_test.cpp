#include <cmath>
#include <cstring>
#include <random>

#include "common/digest.hpp"
#include "crypto/generator.hpp"
#include "gpu/random/seeding.hpp"
#include "tests/gpu/random/sources.hpp"
#include "tests/gpu/support/lane_emulator.hpp"

namespace gpucryptfs::rng {
namespace {

uint32_t verdict_in_round(const Bytes& samples, size_t row) {
  uint32_t verdict = 0;
  emulate_kernel(1, lanes::kWarpSize, 0, [&] { verdict = test_row(samples.data(), row); });
  return verdict;
}

uint32_t verdict_on_row(const Bytes& row) {
  Bytes samples = good_round(9);
  std::ranges::copy(row, samples.begin());
  return verdict_in_round(samples, 0);
}

std::unique_ptr<Round> emulate_seeding(const Bytes& samples, SeedExchange& exchange) {
  auto round = std::make_unique<Round>();
  std::ranges::copy(samples, round->samples);
  emulate_kernel(kRows, lanes::kWarpSize, 0, [&] { test_rows(round.get()); });
  emulate_kernel(1, kRows, kSeedingSharedBytes, [&] { make_seed(round.get(), &exchange); });
  return round;
}

Bytes counting_row() {
  Bytes row(kRowSize);
  for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<uint8_t>(1 + i % 100);
  return row;
}

TEST(Health, CutoffsFollowFromTheCredit) {
  EXPECT_EQ(kRepetitionCutoff, 1 + std::ceil(40 / kCreditPerSample));
  const auto odds_of_reaching = [](unsigned cutoff) {
    const double likeliest = std::exp2(-kCreditPerSample);
    const unsigned others = kProportionWindow - 1;
    double odds = 0;
    for (unsigned same = cutoff - 1; same <= others; ++same) {
      const double ways = std::lgamma(others + 1) - std::lgamma(same + 1) - std::lgamma(others - same + 1);
      odds += std::exp(ways + same * std::log(likeliest) + (others - same) * std::log(1 - likeliest));
    }
    return odds;
  };
  EXPECT_LE(odds_of_reaching(kProportionCutoff), std::exp2(-40));
  EXPECT_GT(odds_of_reaching(kProportionCutoff - 1), std::exp2(-40));
}

TEST(Health, RepetitionCountFailsAtItsCutoff) {
  for (const size_t start : {0U, 450U, kRowSize - kRepetitionCutoff}) {
    Bytes row = counting_row();
    std::fill_n(&row[start], kRepetitionCutoff - 1, 0);
    EXPECT_EQ(verdict_on_row(row), 0U);
    row[start + kRepetitionCutoff - 1] = 0;
    EXPECT_EQ(verdict_on_row(row), kRepetitionCount);
  }
}

TEST(Health, AdaptiveProportionFailsAtItsCutoff) {
  for (const size_t window : {0U, kProportionWindow}) {
    Bytes row = counting_row();
    size_t at = window;
    for (unsigned count = 1; count < kProportionCutoff; ++count) {
      row[at] = 200;
      at += count % 100 == 0 ? 2 : 1;
    }
    EXPECT_EQ(test_repeats(row.data()), 0U);
    row[at] = 200;
    EXPECT_EQ(test_repeats(row.data()), kAdaptiveProportion);
  }
}

TEST(Health, PeriodFailsAtItsCutoff) {
  for (const unsigned period : {2U, 17U, kLongestPeriod}) {
    for (const unsigned start : {kLongestPeriod, kRowSize - kProportionCutoff}) {
      Bytes row = counting_row();
      const unsigned last = start + kProportionCutoff - 1;
      for (unsigned i = start; i < last; ++i) row[i] = row[i - period];
      for (unsigned i = last; i < kRowSize; ++i) row[i] = row[i - period] + 1;
      EXPECT_EQ(verdict_on_row(row), 0U) << period << ' ' << start;
      row[last] = row[last - period];
      EXPECT_EQ(verdict_on_row(row), kPeriod) << period << ' ' << start;
    }
  }
}

TEST(Health, LockstepFailsAtItsCutoffForAnyTwoWarps) {
  for (const size_t other : {1U, 33U, kRows / 2, kRows / 2 + 1, kRows - 1}) {
    for (const unsigned start : {0U, kRowSize - kProportionCutoff}) {
      Bytes samples = good_round(9);
      const auto verdict = [&] { return verdict_in_round(samples, 0) | verdict_in_round(samples, other); };
      uint8_t* copy = &samples[other * kRowSize];
      for (unsigned i = 0; i < kRowSize; ++i) copy[i] = samples[i] ^ (1U << (i % 8));
      std::copy_n(&samples[start], kProportionCutoff - 1, copy + start);
      EXPECT_EQ(verdict(), 0U) << other << ' ' << start;
      std::copy_n(&samples[start], kProportionCutoff, copy + start);
      EXPECT_EQ(verdict(), kLockstep) << other << ' ' << start;
    }
  }
}

TEST(Health, CatchesTwoClocksBeatingWithoutJitter) {
  for (const double ratio : {1980.0 / 1593, 1755.0 / 1620, 1410.0 / 1215}) {
    const auto cycles_at = [&](size_t reply) {
      return static_cast<uint64_t>(static_cast<double>(211 * reply) * ratio);
    };
    Bytes row(kRowSize);
    for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<uint8_t>(cycles_at(i + 1) - cycles_at(i));
    EXPECT_NE(verdict_on_row(row) & kPeriod, 0U) << ratio;
  }
}

// FIPS 140-2's words, a bit at a time.
uint32_t plain_verdict(const std::vector<bool>& bits) {
  const auto ones = std::count(bits.begin(), bits.end(), true);
  uint32_t verdict = ones > 9725 && ones < 10275 ? 0 : kMonobit;
  double hands[16] = {};
  for (size_t i = 0; i < bits.size(); i += 4) ++hands[8 * bits[i] + 4 * bits[i + 1] + 2 * bits[i + 2] + bits[i + 3]];
  double poker = -5000;
  for (const double count : hands) poker += 16 * count * count / 5000;
  if (poker <= 2.16 || poker >= 46.17) verdict |= kPoker;
  int runs[2][6] = {};
  for (size_t start = 0, end = 0; start < bits.size(); start = end) {
    while (end < bits.size() && bits[end] == bits[start]) ++end;
    ++runs[bits[start]][std::min<size_t>(end - start, 6) - 1];
    if (end - start >= 26) verdict |= kLongRun;
  }
  const int middle[] = {2500, 1250, 625, 312, 156, 156};
  const int margin[] = {185, 136, 98, 72, 53, 53};
  for (size_t i = 0; i < 12; ++i) {
    if (std::abs(runs[i / 6][i % 6] - middle[i % 6]) > margin[i % 6]) verdict |= kRuns;
  }
  return verdict;
}

TEST(Health, FipsTestsAgreeWithAPlainReading) {
  std::mt19937 random(1);
  uint32_t ever_failed = 0;
  int passes = 0;
  for (unsigned trial = 0; trial < 120; ++trial) {
    // Slightly biased or slightly sticky, so that the counts fall on both sides of their limits.
    std::bernoulli_distribution coin(0.5 + 0.0002 * trial);
    std::vector<bool> bits(20000);
    for (size_t i = 1; i < bits.size(); ++i) bits[i] = coin(random) != (trial % 2 == 0 && !bits[i - 1]);
    const size_t length = 23 + trial % 4;
    const size_t start = trial % 5 == 0 ? bits.size() - length : trial % 5 == 1 ? 0 : random() % 19000;
    for (size_t i = 0; i < length; ++i) bits[start + i] = trial % 3 == 0;

    std::vector<uint32_t> words(kTestedWords);
    for (size_t i = 0; i < bits.size(); ++i) words[i / 32] |= uint32_t{bits[i]} << (i % 32);
    uint32_t verdict = 0;
    emulate_kernel(1, lanes::kWarpSize, 0, [&] { verdict = test_conditioned(words.data()); });
    EXPECT_EQ(verdict, plain_verdict(bits)) << trial;
    ever_failed |= verdict;
    passes += verdict == 0 ? 1 : 0;
  }
  EXPECT_EQ(ever_failed, kMonobit | kPoker | kRuns | kLongRun);
  EXPECT_GT(passes, 10);
}

TEST(Seeding, IsHmacOfTheConditionedNoiseUnderTheKernelsBytes) {
  const Bytes samples = good_round(7);
  const Key256 salt(seeded_bytes(32, 8));
  const Digest expected = hmac_sha256(salt, {condition_on_cpu(samples)});
  SeedExchange exchange{.verdict = ~0U};
  std::memcpy(&exchange.salt, salt.data(), salt.size());
  const auto round = emulate_seeding(samples, exchange);
  EXPECT_EQ(exchange.verdict, 0U);
  EXPECT_EQ(std::bit_cast<Digest>(round->seed), expected);
  EXPECT_TRUE(is_all_zero(round->samples));
}

TEST(Seeding, CatchesBadSources) {
  for (const BadRound& round : bad_rounds()) {
    SeedExchange exchange{};
    emulate_seeding(round.samples, exchange);
    EXPECT_NE(exchange.verdict & round.caught_by, 0U) << round.name;
  }
}

}  // namespace
}  // namespace gpucryptfs::rng
