#include "engine/self_test.hpp"

#include "tests/engine/pretend_gpu.hpp"
#include "tests/gpu/support/test_device.hpp"

namespace gpucryptfs {
namespace {

using testing::IsSubstring;

// The CPU's code, except that it flips a bit in the last output of the call with a chosen number.
class SlippingParts final : public MessageCipher, public PageCipher, public RsaEngine {
 public:
  void encrypt(std::span<const AesMessage> messages) override {
    messages_->encrypt(messages);
    slip(messages.back().output[messages.back().input.size() - 1]);
  }
  void decrypt(std::span<const AesMessage> messages) override {
    messages_->decrypt(messages);
    slip(messages.back().output[messages.back().input.size() - 1]);
  }
  void encrypt(std::span<const PageRun> runs, ByteView ivs) override {
    pages_->encrypt(runs, ivs);
    slip(runs.back().stored[runs.back().page_count * kPageSize - 1]);
  }
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    pages_->decrypt(runs, states);
    slip(runs.back().plain[runs.back().plain_size() - 1]);
    if (slips()) states.front() = PageState::intact;
  }

  std::vector<EncryptedRsaKey> generate_batch(size_t bits, size_t count, const Key256& page_key) override {
    if (keys_.empty()) keys_ = rsa_->generate_batch(bits, count, page_key);
    std::vector<EncryptedRsaKey> keys = keys_;
    slip(keys.back().public_key.modulus[7]);
    return keys;
  }
  std::unique_ptr<RsaPrivateKey> decrypt_key(const EncryptedRsaKey& key, const Key256& page_key) override {
    return std::make_unique<Key>(*this, rsa_->decrypt_key(key, page_key));
  }
  void apply_public(const RsaPublicKey& key, ByteView inputs, MutableBytes outputs,
                    std::span<RsaOutcome> outcomes) override {
    rsa_->apply_public(key, inputs, outputs, outcomes);
    slip(outputs.back());
  }

  int calls_before_slip = -1;

 private:
  struct Key final : RsaPrivateKey {
    Key(SlippingParts& owner, std::unique_ptr<RsaPrivateKey> key) : parts(owner), sound(std::move(key)) {}

    void apply(ByteView inputs, MutableBytes outputs, std::span<RsaOutcome> outcomes) override {
      sound->apply(inputs, outputs, outcomes);
      parts.slip(outputs.back());
    }

    SlippingParts& parts;
    std::unique_ptr<RsaPrivateKey> sound;
  };

  bool slips() { return calls_before_slip-- == 0; }
  void slip(uint8_t& byte) { byte ^= slips() ? 1U : 0U; }

  std::unique_ptr<MessageCipher> messages_ = make_cpu_message_cipher();
  std::unique_ptr<PageCipher> pages_ = make_cpu_page_cipher();
  std::unique_ptr<RsaEngine> rsa_ = make_cpu_rsa(*pages_);
  std::vector<EncryptedRsaKey> keys_;
};

TEST(SelfTest, FindsAWrongBitInTheResultOfAnyCall) {
  SlippingParts parts;
  HostBuffers buffers;
  for (const GpuParts& gpu : {GpuParts{.messages = &parts}, GpuParts{.pages = &parts}, GpuParts{.rsa = &parts}}) {
    for (int call = 0;; ++call) {
      parts.calls_before_slip = call;
      const SelfTestResult result = run_self_tests(gpu, buffers, {2, {3, 4}, 2}).at(0);
      const bool has_slipped = parts.calls_before_slip < 0;
      EXPECT_EQ(result.failure.has_value(), has_slipped) << result.subject << ", call " << call;
      if (has_slipped) continue;
      EXPECT_GE(call, 5) << result.subject;
      break;
    }
  }
}

TEST(SelfTest, PinsMemoryOnlyWhileItRuns) {
  SlippingParts parts;
  HostBuffers buffers;
  const auto others = buffers.allocate(kPageSize);
  int pins = 0;
  const Pinner pin = [&](MutableBytes memory) {
    ++pins;
    return Pin(Pin(), memory.data());
  };
  EXPECT_EQ(run_self_tests({.pages = &parts, .pin = pin}, buffers, {2, {3, 4}}).at(0).failure, std::nullopt);
  EXPECT_EQ(pins, 2);
  EXPECT_EQ(buffers.mapped(others->bytes()), nullptr);
}

TEST(SelfTest, AGpuThatLaterGivesAWrongResultGetsNoTensorsEither) {
  Cues cues;
  Engine engine = pretend_engine(EngineChoice::automatic, cues);
  ASSERT_TRUE(engine.start_gpu());
  EXPECT_FALSE(engine.try_on_gpu([](GpuBackend& /*gpu*/) { throw GpuFaultError("a wrong result"); }));
  EXPECT_THROW(engine.card(0), GpuFaultError);
}

TEST(SelfTest, IsTakenOnlyByAModelThatWeHaveNotAssessed) {
  Cues cues;
  EXPECT_TRUE(pretend_engine(EngineChoice::automatic, cues).start_gpu());
  EXPECT_EQ(cues.draws, 0);
  cues.is_assessed = false;
  Engine engine = pretend_engine(EngineChoice::gpu, cues);
  EXPECT_EQ(cues.draws, 1);
  EXPECT_EQ(engine.report().on_gpu.bytes_encrypted, 0);
}

TEST(SelfTest, AGpuThatFailsGetsNoDataAndNoSecondTry) {
  Cues cues;
  cues.is_assessed = false;
  cues.bad_noise = true;
  EXPECT_THROW(pretend_engine(EngineChoice::gpu, cues), GpuError);

  Engine engine = pretend_engine(EngineChoice::automatic, cues);
  const auto service = engine.serve({.idle_time = {}});
  testing::internal::CaptureStderr();
  EXPECT_FALSE(engine.start_gpu());
  EXPECT_PRED_FORMAT2(IsSubstring, "failed its self-test of noise (the noise is stuck); continuing on the CPU",
                      testing::internal::GetCapturedStderr());
  cues.bad_noise = false;
  EXPECT_FALSE(engine.start_gpu());
  EXPECT_EQ(cues.starts, 2);
  EXPECT_THROW(engine.card(0), GpuFaultError);
  EXPECT_PRED_FORMAT2(IsSubstring, "self-test", engine.report().reason_for_no_gpu);
}

TEST(SelfTest, AGpuThatIsOnlyFullIsTriedAgain) {
  Cues cues;
  cues.is_assessed = false;
  cues.full = true;
  Engine engine = pretend_engine(EngineChoice::automatic, cues);
  const auto service = engine.serve({.idle_time = {}});
  EXPECT_FALSE(engine.start_gpu());
  cues.full = false;
  EXPECT_TRUE(engine.start_gpu());
}

TEST(SelfTest, PassesOnTheRealGpuWithEachBackEnd) {
  SKIP_UNLESS_GPU();
  for (const RsaBackend rsa : {RsaBackend::automatic, RsaBackend::int32, RsaBackend::tensor, RsaBackend::double52,
                               RsaBackend::double23, RsaBackend::rns}) {
    HostBuffers buffers;
    const auto backend = start_cuda_backend(buffers, {.gpus = {0, 0}, .rsa_backend = rsa});
    size_t count = 0;
    for (const GpuParts& gpu : backend->each_gpu()) {
      for (const SelfTestResult& result : run_self_tests(gpu, buffers)) {
        EXPECT_EQ(result.failure, std::nullopt) << result.subject << " with " << name_of(rsa);
        ++count;
      }
    }
    EXPECT_EQ(count, 7);  // The second GPU does no RSA.
  }
}

}  // namespace
}  // namespace gpucryptfs
