#include "tests/tools/shell_test.hpp"

namespace gpucryptfs {
namespace {

class RandomCommandLine : public ShellTest {};

TEST_F(RandomCommandLine, WritesExactlyTheBytesAskedFor) {
  for (const std::string size : {"0", "1", "16777217"}) {
    EXPECT_EQ(succeed("gpucryptfs random --bytes " + size + " | wc -c"), size + "\n");
  }
  EXPECT_NE(succeed("gpucryptfs random --bytes 32"), succeed("gpucryptfs random --bytes 32"));
}

TEST_F(RandomCommandLine, RunsUntilItsReaderLeaves) {
  EXPECT_EQ(succeed("gpucryptfs random | head -c 17000000 | wc -c"), "17000000\n");
}

TEST_F(RandomCommandLine, SaysWhatItCannotDo) {
  expect_refusal("gpucryptfs random --bytes lots", 2, "--bytes");
  expect_refusal("gpucryptfs random --raw --engine cpu", 2, "pass --engine gpu");
  expect_refusal("gpucryptfs random --raw --engine auto", 1, "only --raw needs a GPU");
  expect_refusal("gpucryptfs random --bytes 1 --engine gpu", 1, "cannot use the GPU");
  expect_refusal("gpucryptfs random --bytes 1 > /dev/full", 1, "No space left");
}

}  // namespace
}  // namespace gpucryptfs
