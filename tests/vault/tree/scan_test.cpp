#include <fmt/format.h>

#include "tests/vault/tree/fixture.hpp"
#include "vault/scan_walk.hpp"

namespace gpucryptfs {
namespace {

class ScanWalkTest : public TreeTest {
 protected:
  ScanWalkTest() {
    for (const char* directory : {"a", "b", "b/inner", "c"}) {
      make_directory(directory);
      for (int index = 1; index <= 3; ++index) put(fmt::format("{}/{}", directory, index), "");
    }
  }

  std::vector<std::string> walk_from(const std::vector<std::string>& recent) {
    ScanWalk walk(tree());
    walk.continue_from(recent);
    std::vector<std::string> paths;
    while (!walk.has_ended()) {
      for (const ListedFile& found : walk.next(2, [](uint64_t) { return true; })) {
        paths.push_back(last(tree().path_of(found.directory)) + "/" + found.listed.name);
      }
    }
    return paths;
  }
};

TEST_F(ScanWalkTest, FollowsAProgramThatGoesByNameAcrossDirectories) {
  const std::vector<std::string> expected{"b/3", "inner/1", "inner/2", "inner/3", "b/1", "c/1",
                                          "c/2", "c/3",     "a/1",     "a/2",     "a/3"};
  EXPECT_EQ(walk_from({"a/3", "b/1", "b/2"}), expected);
}

TEST_F(ScanWalkTest, FindsEveryOtherFileOnceInAnyOrder) {
  const std::vector<std::string> paths = walk_from({"c/1", "a/2", "b/inner/2"});
  EXPECT_EQ(paths.size(), 11U);
  EXPECT_EQ(Names(paths.begin(), paths.end()).size(), 11U);
  EXPECT_TRUE(walk_from({"gone/1"}).empty());
}

}  // namespace
}  // namespace gpucryptfs
