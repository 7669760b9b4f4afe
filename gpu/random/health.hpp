// Health tests: SP 800-90B's (4.4) on raw samples, and FIPS 140-2's (4.9.1) on conditioned output. What they read is
// secret, so it decides no branch and no address.
#pragma once

#include "crypto/generator.hpp"
#include "gpu/runtime/lanes.hpp"

namespace gpucryptfs::rng {

// A verdict has the bit of each test that failed.
inline constexpr uint32_t kRepetitionCount = 1;
inline constexpr uint32_t kAdaptiveProportion = 2;
inline constexpr uint32_t kMonobit = 4;
inline constexpr uint32_t kPoker = 8;
inline constexpr uint32_t kRuns = 16;
inline constexpr uint32_t kLongRun = 32;
inline constexpr uint32_t kPeriod = 64;
inline constexpr uint32_t kRestart = 128;
inline constexpr uint32_t kLockstep = 256;
inline constexpr const char* kTestNames[] = {
    "repetition count", "adaptive proportion", "monobit", "poker", "runs", "long run", "period", "restart", "lockstep"};

// For a false alarm once in 2^40 samples or windows, from a source with no more than the credited entropy.
inline constexpr unsigned kRepetitionCutoff = 161;
inline constexpr unsigned kProportionWindow = 512;
inline constexpr unsigned kProportionCutoff = 484;
inline constexpr unsigned kLongestPeriod = lanes::kWarpSize;

// Ideal bits fail FIPS 140-2's tests about once in 1,000 rounds. A round that fails is thrown away, and this many in a
// row are an alarm: a false one has odds of 2^-60, and a century at 10,000 rounds a second has 2^45.
inline constexpr unsigned kFailuresForAlarm = 6;

GPUCRYPTFS_DEVICE uint32_t bit_if(bool failed, uint32_t test) { return static_cast<uint32_t>(failed) * test; }

// SP 800-90B's own two tests.
GPUCRYPTFS_DEVICE uint32_t test_repeats(const uint8_t* row) {
  uint32_t verdict = 0;
  uint32_t previous = 0;
  uint32_t run = 0;
#pragma unroll 1
  for (unsigned window = 0; window < kRowSize; window += kProportionWindow) {
    const uint32_t first = row[window];
    uint32_t matches = 0;
#pragma unroll 32
    for (unsigned i = 0; i < kProportionWindow; ++i) {
      const uint32_t sample = row[window + i];
      run = run * static_cast<uint32_t>(sample == previous) + 1;
      previous = sample;
      verdict |= bit_if(run >= kRepetitionCutoff, kRepetitionCount);
      matches += static_cast<uint32_t>(sample == first);
    }
    verdict |= bit_if(matches >= kProportionCutoff, kAdaptiveProportion);
  }
  return verdict;
}

// Without jitter, the GPU's clocks would beat against each other in a short pattern, which both tests above pass. This
// is the proportion test with another guess: the sample `period` places back.
GPUCRYPTFS_DEVICE uint32_t test_period(const uint8_t* row, unsigned period) {
  uint32_t verdict = 0;
#pragma unroll 1
  for (unsigned window = 0; window < kRowSize; window += kProportionWindow) {
    const uint8_t* samples = row + (window == 0 ? kLongestPeriod : window);
    const uint8_t* guesses = samples - period;
    uint32_t matches = 0;
#pragma unroll 32
    for (unsigned i = 0; i < kProportionWindow; ++i) matches += static_cast<uint32_t>(samples[i] == guesses[i]);
    verdict |= bit_if(matches >= kProportionCutoff, kPeriod);
  }
  return verdict;
}

GPUCRYPTFS_DEVICE uint32_t count_ones(uint32_t word) {
#ifdef __CUDACC__
  return __popc(word);
#else
  return std::popcount(word);
#endif
}

// The same with another warp's samples as the guesses. The conditioner would hide warps that move in step.
GPUCRYPTFS_DEVICE uint32_t test_lockstep(const uint8_t* row, const uint8_t* other) {
  struct alignas(16) Words {
    uint32_t word[4];
  };
  uint32_t verdict = 0;
#pragma unroll 1
  for (unsigned window = 0; window < kRowSize; window += kProportionWindow) {
    uint32_t misses = 0;
#pragma unroll 8
    for (unsigned at = window; at < window + kProportionWindow; at += sizeof(Words)) {
      const Words samples = *reinterpret_cast<const Words*>(row + at);
      const Words guesses = *reinterpret_cast<const Words*>(other + at);
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        const uint32_t differing = samples.word[i] ^ guesses.word[i];
        misses += count_ones((((differing & 0x7f7f7f7f) + 0x7f7f7f7f) | differing) & 0x80808080);
      }
    }
    verdict |= bit_if(kProportionWindow - misses >= kProportionCutoff, kLockstep);
  }
  return verdict;
}

// A whole warp calls this, and each lane gets the verdict. A lane takes one period, and some of the half of the rows
// that follow this one in a circle. The round's samples begin at a 16-byte boundary.
GPUCRYPTFS_DEVICE uint32_t test_row(const uint8_t* samples, size_t index) {
  const uint8_t* row = samples + index * kRowSize;
  uint32_t verdict = test_repeats(row) | test_period(row, 1 + lanes::lane_index());
#pragma unroll 1
  for (unsigned ahead = 1 + lanes::lane_index(); ahead <= kRows / 2; ahead += lanes::kWarpSize) {
    verdict |= test_lockstep(row, samples + (index + ahead) % kRows * kRowSize);
  }
  for (unsigned mask = 1; mask < lanes::kWarpSize; mask *= 2) verdict |= lanes::shuffle_xor(verdict, mask);
  return verdict;
}

// FIPS 140-2 takes 20,000 bits. They are read from the lowest bit of each word up.
inline constexpr unsigned kTestedWords = 625;
static_assert(4 * kTestedWords <= kConditionedSize);

// The sum of `count(i)` over the tested words, for all lanes of the warp.
template <typename Count>
GPUCRYPTFS_DEVICE uint32_t sum_over_words(Count count) {
  uint32_t sum = 0;
  for (unsigned i = lanes::lane_index(); i < kTestedWords; i += lanes::kWarpSize) sum += count(i);
  for (unsigned mask = 1; mask < lanes::kWarpSize; mask *= 2) sum += lanes::shuffle_xor(sum, mask);
  return sum;
}

// Counts the runs of at least `length` ones, up to 32, in the words XORed with `flip`.
GPUCRYPTFS_DEVICE uint32_t count_runs(const uint32_t* words, uint32_t flip, unsigned length) {
  return sum_over_words([&](unsigned i) {
    const uint32_t word = words[i] ^ flip;
    const uint32_t before = i > 0 ? words[i - 1] ^ flip : 0;
    const uint32_t after = i + 1 < kTestedWords ? words[i + 1] ^ flip : 0;
    uint32_t starts = word & ~lanes::funnel_left(before, word, 1);
    for (unsigned shift = 1; shift < length; ++shift) starts &= lanes::funnel_right(word, after, shift);
    return count_ones(starts);
  });
}

GPUCRYPTFS_DEVICE bool outside(uint32_t value, uint32_t least, uint32_t most) { return value - least > most - least; }

// A whole warp calls this, and each lane gets the verdict.
GPUCRYPTFS_DEVICE uint32_t test_conditioned(const uint32_t* words) {
  const uint32_t ones = sum_over_words([&](unsigned i) { return count_ones(words[i]); });
  uint32_t verdict = bit_if(outside(ones, 9726, 10274), kMonobit);

  uint32_t squares = 0;
#pragma unroll 1
  for (uint32_t nibble = 0; nibble < 16; ++nibble) {
    const uint32_t count = sum_over_words([&](unsigned i) {
      const uint32_t differing = words[i] ^ nibble * 0x11111111;
      return count_ones(~(differing | differing >> 1 | differing >> 2 | differing >> 3) & 0x11111111);
    });
    squares += count * count;
  }
  // 2.16 < 16 / 5000 * squares - 5000 < 46.17
  verdict |= bit_if(outside(squares, 1563176, 1576928), kPoker);

  // Of the runs of 1 to 5 bits, and of 6 or more.
  constexpr uint32_t kLeast[] = {2315, 1114, 527, 240, 103, 103};
  constexpr uint32_t kMost[] = {2685, 1386, 723, 384, 209, 209};
#pragma unroll 1
  for (uint32_t bit = 0; bit < 2; ++bit) {
    const uint32_t flip = bit - 1;
    uint32_t longer = 0;
#pragma unroll
    for (unsigned length = 6; length > 0; --length) {
      const uint32_t at_least = count_runs(words, flip, length);
      verdict |= bit_if(outside(at_least - longer, kLeast[length - 1], kMost[length - 1]), kRuns);
      longer = at_least;
    }
    verdict |= bit_if(count_runs(words, flip, 26) != 0, kLongRun);
  }
  return verdict;
}

}  // namespace gpucryptfs::rng
