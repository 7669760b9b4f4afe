// How an Engine treats the GPU in a mount: it starts it late, makes nobody wait, shares it, and gives it back.
#include <future>
#include <thread>

#include "tests/engine/pretend_gpu.hpp"
#include "tests/gpu/support/test_device.hpp"
#include "tests/support/test_data.hpp"

#if GPUCRYPTFS_HAS_CUDA
namespace {
std::atomic<bool> card_seems_exclusive = false;
}

// The linker sends the engine's calls here, so that no test has to change a GPU's settings.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __real_cudaDeviceGetAttribute(int* value, int attribute, int device);
extern "C" int __wrap_cudaDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int kComputeMode = 20;
  constexpr int kExclusiveProcess = 3;
  const int result = __real_cudaDeviceGetAttribute(value, attribute, device);
  if (card_seems_exclusive && attribute == kComputeMode) *value = kExclusiveProcess;
  return result;
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace gpucryptfs {
namespace {

using namespace std::chrono_literals;

constexpr size_t kStreamPages = 256;

bool soon(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
  return condition();
}

// As a file's stream does it. Returns the side that was chosen.
Side decrypt_batch(Engine& engine) {
  const PageKey key;
  Bytes stored(kStreamPages * kPageSize);
  Bytes plain(kStreamPages * kPageDataSize);
  const PageRun run{&key, 0, kStreamPages, 0, stored.data(), plain.data()};
  std::vector<PageState> states(kStreamPages);
  const Side side = engine.side_for_batch(kStreamPages);
  engine.pages_on(side).decrypt({&run, 1}, states);
  EXPECT_EQ(states.back(), PageState::blank);
  return side;
}

bool streams_reach(Engine& engine, Side side) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (std::chrono::steady_clock::now() < deadline) {
    if (decrypt_batch(engine) == side) return true;
  }
  return false;
}

class ServiceTest : public testing::Test {
 protected:
  Cues cues_;
  Engine engine_ = pretend_engine(EngineChoice::automatic, cues_);
};

TEST_F(ServiceTest, ALittleWorkStartsNoGpuAndABurstDoes) {
  const auto service = engine_.serve({});
  Bytes secret(32);
  engine_.fill_random(secret);
  for (int batch = 0; batch < 16; ++batch) EXPECT_EQ(decrypt_batch(engine_), Side::cpu);
  for (int read = 0; read < 100000; ++read) EXPECT_EQ(engine_.side_for_batch(2), Side::cpu);
  EXPECT_EQ(engine_.report().reason_for_streams,
            "the GPU is not in use: it has not been looked for yet, as there has been little work; 'gpucryptfs doctor' "
            "shows whether there is one");

  ASSERT_TRUE(streams_reach(engine_, Side::gpu));
  EXPECT_EQ(engine_.report().on_gpu.bytes_decrypted, kStreamPages * kPageDataSize);
  EXPECT_EQ(engine_.side_for_batch(2), Side::cpu);
  EXPECT_EQ(cues_.starts, 1);
}

TEST_F(ServiceTest, NobodyWaitsForTheStartOrGetsTheGpuBeforeItIsWarm) {
  std::promise<void> go_on;
  Bytes warm_secret(32);
  const auto service = engine_.serve({.warm_up = [&] {
    engine_.fill_random(warm_secret);
    go_on.get_future().wait();
  }});
  engine_.start_gpu_in_background();
  EXPECT_TRUE(soon([&] { return cues_.draws == 1; }));
  Bytes secret(32);
  engine_.fill_random(secret);
  EXPECT_EQ(decrypt_batch(engine_), Side::cpu);
  EXPECT_NE(engine_.allocate(kMiB), nullptr);
  EXPECT_EQ(engine_.report().reason_for_no_gpu, "it is starting");
  go_on.set_value();

  ASSERT_TRUE(soon([&] { return engine_.gpu_running(); }));
  EXPECT_EQ(warm_secret, Bytes(32, kPretendRandom));
  EXPECT_NE(secret, warm_secret);
}

TEST_F(ServiceTest, AnIdleGpuIsReleasedWithItsKeysAndPinsAndCanBeTakenAgain) {
  const EncryptedRsaKey encrypted = engine_.rsa().generate(2048, Key256());
  const auto key = engine_.rsa().decrypt_key(encrypted, Key256());
  const auto buffer = engine_.allocate(kMiB);
  const Bytes inputs(16 * encrypted.public_key.size(), 1);
  std::vector<Bytes> results;
  const auto unwrap = [&] {
    std::vector<RsaOutcome> outcomes(16);
    key->apply(inputs, results.emplace_back(inputs.size()), outcomes);
  };
  const auto service = engine_.serve({.idle_time = 50ms, .warm_up = unwrap});
  for (int round = 1; round <= 2; ++round) {
    const int pins_before = cues_.pins;
    ASSERT_TRUE(soon([&] {
      if (cues_.starts < round) engine_.start_gpu_in_background();
      return cues_.cards_freed == round;
    }));
    EXPECT_GT(cues_.pins, pins_before);
    EXPECT_EQ(cues_.buffers->mapped(buffer->bytes()), nullptr);
    EXPECT_EQ(engine_.report().reason_for_no_gpu,
              "it was released while idle, and starts again when there is enough work");
  }
  unwrap();
  EXPECT_EQ(results, std::vector(3, results.back()));
  EXPECT_EQ(engine_.report().on_gpu.rsa_private_operations, 0);  // Warming up is not counted.
  EXPECT_EQ(engine_.report().on_cpu.rsa_private_operations, 16);
}

TEST_F(ServiceTest, AGpuIsNotReleasedDuringACall) {
  const auto service = engine_.serve({.idle_time = 20ms});
  ASSERT_TRUE(streams_reach(engine_, Side::gpu));
  cues_.delay = 200ms;
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (cues_.delayed_calls == 0 && std::chrono::steady_clock::now() < deadline) decrypt_batch(engine_);
  EXPECT_GT(cues_.delayed_calls, 0);
  EXPECT_FALSE(cues_.was_freed_in_use);
}

TEST_F(ServiceTest, LargeBatchesLeaveABusyGpuAndReturnWhenItIsFree) {
  const auto service = engine_.serve({});
  ASSERT_TRUE(streams_reach(engine_, Side::gpu));
  cues_.delay = 3ms;
  ASSERT_TRUE(streams_reach(engine_, Side::cpu));
  const uint64_t on_gpu = engine_.report().on_gpu.bytes_decrypted;
  const int calls = cues_.delayed_calls;
  ASSERT_TRUE(soon([&] { return decrypt_batch(engine_) == Side::gpu || cues_.delayed_calls > calls + 2; }));
  EXPECT_EQ(engine_.report().on_gpu.bytes_decrypted, on_gpu);
  EXPECT_EQ(engine_.report().streams, Side::cpu);
  EXPECT_EQ(engine_.report().reason_for_streams,
            "the GPU is busy with other work, so the CPU is used until it is free");

  cues_.delay = 0ms;
  EXPECT_TRUE(streams_reach(engine_, Side::gpu));
}

TEST_F(ServiceTest, AGpuThatIsBusyAtTheStartGetsNoLargeBatch) {
  cues_.delay = 3ms;
  const auto service = engine_.serve({});
  ASSERT_TRUE(engine_.start_gpu());
  EXPECT_EQ(decrypt_batch(engine_), Side::cpu);
}

TEST_F(ServiceTest, AGpuThatFailsAsItWarmsUpIsFreedAndLeftForGood) {
  cues_.failing = true;
  const auto service = engine_.serve({.idle_time = 1ms});
  testing::internal::CaptureStderr();
  EXPECT_FALSE(engine_.start_gpu());
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with("the card fell off the bus; continuing on the CPU\n"));
  EXPECT_EQ(cues_.cards_freed, 1);
  cues_.failing = false;
  std::this_thread::sleep_for(5ms);
  EXPECT_FALSE(engine_.start_gpu());
}

TEST_F(ServiceTest, AGpuThatIsFullAsItWarmsUpIsFreedAndTriedAgain) {
  cues_.full = true;
  Bytes secret(32);
  const auto service = engine_.serve({.idle_time = 200ms, .warm_up = [&] { engine_.fill_random(secret); }});
  EXPECT_FALSE(engine_.start_gpu());
  EXPECT_EQ(cues_.cards_freed, 1);
  cues_.full = false;
  EXPECT_TRUE(streams_reach(engine_, Side::gpu));
}

TEST(Service, AGpuThatWouldNotStartIsTriedAgainAfterTheIdleTime) {
  for (const std::chrono::milliseconds idle_time : {1ms, 3600000ms}) {
    Cues cues;
    Engine engine({EngineChoice::automatic}, [&](const HostBuffers&) {
      if (++cues.starts == 1) throw GpuError("out of memory");
      return std::make_unique<PretendGpu>(cues);
    });
    const auto service = engine.serve({.idle_time = idle_time});
    EXPECT_FALSE(engine.start_gpu());
    std::this_thread::sleep_for(5ms);
    engine.start_gpu();
    EXPECT_EQ(cues.starts, idle_time == 1ms ? 2 : 1);
  }
}

TEST(Service, OnlyTheEngineGpuTakesARealGpuInExclusiveMode) {
  SKIP_UNLESS_GPU();
#if GPUCRYPTFS_HAS_CUDA
  card_seems_exclusive = true;
  Engine automatic({EngineChoice::automatic});
  EXPECT_FALSE(automatic.start_gpu());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "exclusive mode", automatic.report().reason_for_no_gpu);
  EXPECT_TRUE(Engine({EngineChoice::gpu}).gpu_running());
  card_seems_exclusive = false;
#endif
}

}  // namespace
}  // namespace gpucryptfs
