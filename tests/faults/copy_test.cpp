// Export and restore into a FUSE filesystem, which syncfs does not reach.
#include "tests/faults/store_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

using CopyIntoMount = StoreFixture;

TEST_F(CopyIntoMount, AllIsOnTheDiskByStatusZero) {
  const Path source = directory_ / "src";
  const Path other = directory_ / "other vault";
  const Bytes contents = seeded_bytes(100'000, 1);
  fs::create_directories(source / "d");
  write_file(source / "d/f", contents);
  fs::create_hard_link(source / "d/f", source / "hard");
  fs::create_symlink("d/f", source / "link");
  fs::permissions(source / "d", fs::perms(0750));
  for (const Words& step : {Words{"init", other, "--rsa-bits", "2048", "--kdf-memory", "8"},
                            {"import", other, source},
                            {"backup", other, source, "--no-cache"}}) {
    ASSERT_EQ(run_gpucryptfs(unlocking(step)).status, 0) << step[0];
  }

  for (const Words& job :
       {Words{"export", other, "/", plain_ / "exported"}, {"restore", other, "latest", plain_ / "new/restored"}}) {
    SCOPED_TRACE(job[0]);
    ASSERT_EQ(run_gpucryptfs(unlocking(job)).status, 0);
    ext4_->cut_power();
    unmount_after_failure();
    ext4_->restart();
    mount();
    const Path copy = Path(job[3]) / "src";
    EXPECT_EQ(names_in(copy), names_in(source));
    for (const char* name : {"d/f", "hard", "link"}) EXPECT_TRUE(read_file(copy / name) == contents) << name;
    EXPECT_EQ(attributes_of(copy / "d").st_mode, S_IFDIR | 0750);
  }
}

}  // namespace
}  // namespace gpucryptfs
