// What a mount with default options does with a real card.
#include <fmt/format.h>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

class GpuUseTest : public VaultFixture {
 protected:
  void SetUp() override {
    if (!machine_has_gpu()) GTEST_SKIP() << "there is no GPU";
    VaultFixture::SetUp();
  }

  // The driver keeps this thread for as long as the process has a context on a card.
  [[nodiscard]] bool holds_a_context() const {
    const std::filesystem::directory_iterator threads(fmt::format("/proc/{}/task", status().process_id));
    return std::ranges::any_of(
        threads, [](const Path& thread) { return run({"cat", thread / "comm"}).output.starts_with("cuda-EvtHandlr"); });
  }

  // Other tests may keep the card busy for a while.
  void stream_until_the_gpu_does_both() {
    const Bytes data = seeded_bytes(40 * kMiB + 5, 1);
    const WorkDone before = status().engine.on_gpu;
    EXPECT_TRUE(eventually([&] {
      const Descriptor file = open_file(plain_ / "large", O_WRONLY | O_CREAT | O_TRUNC);
      write_at(file, 0, ByteView(data).first(5));  // So that the rest is not aligned.
      write_at(file, 5, ByteView(data).subspan(5));
      EXPECT_TRUE(read_file(plain_ / "large") == data);
      const WorkDone done = status().engine.on_gpu;
      return done.bytes_encrypted > before.bytes_encrypted && done.bytes_decrypted > before.bytes_decrypted;
    }));
  }
};

TEST_F(GpuUseTest, SmallWorkLeavesTheCardAloneStreamsTakeItAndIdlenessGivesItBack) {
  mount({"--engine", "auto", "--gpus", "0,0", "-o", "gpu_idle=2"});
  write_file(plain_ / "small", bytes_of("contents"));
  EXPECT_EQ(read_text(plain_ / "small"), "contents");
  EXPECT_EQ(
      status().engine.reason_for_no_gpu,
      "it has not been looked for yet, as there has been little work; 'gpucryptfs doctor' shows whether there is one");
  EXPECT_FALSE(holds_a_context());
  for (int round = 0; round < 2; ++round) {
    stream_until_the_gpu_does_both();
    EXPECT_TRUE(holds_a_context());
    EXPECT_TRUE(eventually([&] { return !holds_a_context(); }));
    EXPECT_EQ(status().engine.reason_for_no_gpu,
              "it was released while idle, and starts again when there is enough work");
  }
  remount({"--engine", "cpu"});
  EXPECT_TRUE(read_file(plain_ / "large") == seeded_bytes(40 * kMiB + 5, 1));
}

}  // namespace
}  // namespace gpucryptfs
