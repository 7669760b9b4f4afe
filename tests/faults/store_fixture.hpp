#pragma once

#include "tests/faults/scratch_filesystems.hpp"

namespace gpucryptfs {

enum class StoreKind { ext4, tmpfs };

// A vault that is a small filesystem of its own, and starts mounted.
class StoreFixture : public VaultFixture {
 protected:
  static constexpr size_t kStoreSize = 48 * kMiB;

  [[nodiscard]] virtual StoreKind store_kind() const { return StoreKind::ext4; }
  void SetUp() override;

  // For a daemon that may have lost writes, and says so as it ends. Returns what `unmount` said.
  Finished unmount_after_failure();

  std::optional<Tmpfs> tmpfs_;
  std::optional<Ext4Image> ext4_;
};

}  // namespace gpucryptfs
