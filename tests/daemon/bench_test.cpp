// What a benchmark leaves behind, however it ends.
#include <csignal>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

using namespace std::chrono_literals;

class BenchTest : public VaultFixture {
 protected:
  // It would run for hours.
  [[nodiscard]] Words long_benchmark() const {
    return {program_path(), "bench",   "mount",  "--jobs", "random", "--runners",      "cpu",
            "--rounds",     "1000000", "--size", "2M",     "--dir",  directory_.path()};
  }

  [[nodiscard]] bool has_mounted() const {
    return std::ranges::any_of(mounted_vaults(), [&](const VaultMount& mount) {
      return mount.mount_point.native().starts_with(directory_.path().native());
    });
  }
};

TEST_F(BenchTest, RunsAndCleansUp) {
  const auto before = names_in(directory_.path());
  const Finished bench =
      run_gpucryptfs({"bench", "mount", "--quick", "--size", "2M", "--engine", "cpu", "--dir", directory_.path()});
  EXPECT_EQ(bench.status, 0) << bench.errors;
  EXPECT_NE(bench.output.find("gpucryptfs, cpu"), std::string::npos) << bench.output;
  EXPECT_EQ(names_in(directory_.path()), before);
}

TEST_F(BenchTest, ASignalLeavesNoMountAndNoFile) {
  const auto before = names_in(directory_.path());
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    SCOPED_TRACE(signal);
    Words words{"env", "--default-signal"};
    std::ranges::copy(long_benchmark(), std::back_inserter(words));
    Program bench(words);
    ASSERT_TRUE(eventually([&] { return has_mounted(); })) << bench.errors().text();
    kill(bench.id(), signal);
    EXPECT_EQ(bench.wait_for(100s), 128 + signal);
    EXPECT_EQ(bench.errors().text(), "");
    EXPECT_FALSE(has_mounted());
    EXPECT_EQ(names_in(directory_.path()), before);
  }
}

// A shell leaves one such when it redirects the output into a command.
TEST_F(BenchTest, SparesAChildThatItInherited) {
  Words words{"bash", "-c", R"(exec "$@" > >(cat; echo spared))", "bash"};
  std::ranges::copy(long_benchmark(), std::back_inserter(words));
  Program bench(words);
  ASSERT_TRUE(eventually([&] { return has_mounted(); })) << bench.errors().text();
  kill(bench.id(), SIGTERM);
  EXPECT_EQ(bench.wait_for(100s), 128 + SIGTERM);
  EXPECT_TRUE(eventually([&] { return bench.output().text() == "spared\n"; }));
}

}  // namespace
}  // namespace gpucryptfs
