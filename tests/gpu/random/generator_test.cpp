// The whole generator, on the real GPU.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <set>

#include "common/secret.hpp"
#include "gpu/random/card_generator.hpp"
#include "tests/gpu/random/sources.hpp"
#include "tests/gpu/support/test_device.hpp"

namespace gpucryptfs::rng {
namespace {

class Generator : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS_GPU(); }
};

#if GPUCRYPTFS_HAS_CUDA

// Gives `bad` for some rounds, and then always the same good round, but for a first that differs.
struct InjectedNoise final : NoiseSource {
  void enqueue(Stream& stream, uint8_t* samples) override {
    if (bad_rounds_left > 0) {
      --bad_rounds_left;
      stream.copy(samples, bad.data(), kRoundSize);
    } else {
      stream.copy(samples, (std::exchange(is_first, false) ? first : good).data(), kRoundSize);
    }
  }

  bool is_first = true;
  Bytes first = good_round(8);
  Bytes good = good_round(7);
  Bytes bad = Bytes(kRoundSize);
  unsigned bad_rounds_left = 0;
};

Bytes key_from(GpuRandom& random) {
  Bytes key(32);
  random.fill(key);
  return key;
}

TEST_F(Generator, FillsHostMemoryAsOpensslWould) {
  for (const size_t shared_limit : {kMiB, 64 * kKiB}) {
    WitnessedGenerator witness(test_device(), shared_limit);
    for (const size_t size : {size_t{1}, size_t{4097}, 256 * kKiB, 256 * kKiB + 1, 33 * kMiB + 7}) {
      Bytes output(size);
      witness.generator().fill(output);
      EXPECT_TRUE(witness.confirms(output)) << size;
      output.back() ^= 1;
      EXPECT_FALSE(witness.confirms(output));
    }
  }
}

TEST_F(Generator, FillsGpuMemoryAndNothingPastIt) {
  constexpr size_t kSize = 200 * kMiB + 3;
  WitnessedGenerator witness(test_device());
  Bytes output(kSize + 64);
  const DeviceMemory memory(test_device(), output.size());
  Stream stream(test_device());
  stream.zero(memory.data(), memory.size());
  witness.generator().fill_device(stream, memory.data(), kSize);
  stream.copy(output.data(), memory.data(), memory.size());
  stream.wait();
  EXPECT_TRUE(witness.confirms(ByteView(output).first(kSize)));
  EXPECT_TRUE(is_all_zero(ByteView(output).subspan(kSize)));
  EXPECT_THROW(witness.generator().fill_device(stream, memory.data() + 8, 16), std::invalid_argument);
}

TEST_F(Generator, EitherInputAloneChangesTheOutput) {
  InjectedNoise fixed_noise;
  InjectedNoise other_fixed_noise;
  const auto fixed_salt = [](MutableBytes salt) { std::ranges::fill(salt, 1); };
  const auto repeats = [](GeneratorOptions options) {
    const auto random = make_generator(test_device(), std::move(options));
    const Bytes first = key_from(*random);
    return key_from(*random) == first;
  };
  EXPECT_TRUE(repeats({.noise = &fixed_noise, .draw_salt = fixed_salt}));
  EXPECT_FALSE(repeats({.noise = &other_fixed_noise}));
  EXPECT_FALSE(repeats({.draw_salt = fixed_salt}));
}

TEST_F(Generator, StopsForGoodOnABadSourceAtStartOrLater) {
  for (const BadRound& round : bad_rounds()) {
    for (const bool at_start : {true, false}) {
      InjectedNoise noise;
      const auto random = make_generator(test_device(), {.noise = &noise});
      if (!at_start) key_from(*random);
      noise.bad = round.samples;
      noise.bad_rounds_left = kFailuresForAlarm;
      Bytes output(32);
      EXPECT_THROW(random->fill(output), NoiseError) << round.name;
      const std::string alarm = error_from([&] { random->fill(output); }).what();
      EXPECT_NE(alarm.find(round.named_in_alarm), std::string::npos) << alarm;
      EXPECT_TRUE(is_all_zero(output));
    }
  }
}

TEST_F(Generator, RefusesASourceThatRunsAlikeAtEveryLaunch) {
  InjectedNoise noise;
  noise.first = noise.good;
  for (size_t i = 0; i < kRoundSize; i += 100) noise.first[i] ^= 1;
  const auto random = make_generator(test_device(), {.noise = &noise});
  EXPECT_THROW(key_from(*random), NoiseError);
  EXPECT_STREQ(error_from([&] { key_from(*random); }).what(),
               "the GPU's noise source failed its health tests (restart)");
}

TEST_F(Generator, GivesAForkedChildNothing) {
  const auto random = make_gpu_random(test_device());
  const Bytes before = key_from(*random);
  const pid_t child = fork();
  if (child == 0) {
    alarm(10);
    try {
      key_from(*random);
    } catch (const GpuError&) {
      _exit(0);
    }
    _exit(1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_NE(key_from(*random), before);
}

TEST_F(Generator, ThrowsAwayRoundsThatFailInPassing) {
  InjectedNoise noise;
  const auto random = make_generator(test_device(), {.noise = &noise, .draw_salt = wipe});
  const Bytes from_good_round = key_from(*random);
  for (int time = 0; time < 2; ++time) {
    noise.bad_rounds_left = kFailuresForAlarm - 1;
    EXPECT_EQ(key_from(*random), from_good_round);
  }
}

TEST_F(Generator, ThreadsNeverGetTheSameKey) {
  const auto random = make_gpu_random(test_device());
  std::vector<std::future<Bytes>> draws(32);
  for (auto& draw : draws) draw = std::async(std::launch::async, [&] { return key_from(*random); });
  std::set<Bytes> keys;
  for (auto& draw : draws) keys.insert(draw.get());
  EXPECT_EQ(keys.size(), draws.size());
}

#else

TEST_F(Generator, NeedsCuda) { FAIL() << "a build without CUDA found a GPU"; }

#endif

}  // namespace
}  // namespace gpucryptfs::rng
