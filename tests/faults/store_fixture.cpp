#include "tests/faults/store_fixture.hpp"

namespace gpucryptfs {

void StoreFixture::SetUp() {
  const bool is_ext4 = store_kind() == StoreKind::ext4;
  if (!(is_ext4 ? can_mount_images() : can_mount_tmpfs())) {
    GTEST_SKIP() << "this takes the right to mount, and for ext4 a loop device and mkfs.ext4";
  }
  VaultFixture::SetUp();
  if (IsSkipped()) return;
  const Path made = directory_ / "new vault";
  std::filesystem::rename(vault_, made);
  std::filesystem::create_directory(vault_);
  if (is_ext4) {
    ext4_.emplace(vault_, kStoreSize);
  } else {
    tmpfs_.emplace(vault_, kStoreSize);
  }
  std::filesystem::copy(made, vault_, std::filesystem::copy_options::recursive);
  check_os(syncfs(open_file(vault_, O_RDONLY).get()), "cannot sync the new vault");
  mount();
}

Finished StoreFixture::unmount_after_failure() {
  Finished finished = run_gpucryptfs({"unmount", plain_});
  EXPECT_FALSE(mounted()) << finished.errors;
  watchdog_.watch(0);
  return finished;
}

}  // namespace gpucryptfs
