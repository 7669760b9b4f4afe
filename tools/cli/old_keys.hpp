// What the commands that start an epoch do about the slots and write-only keys from before a vault's upgrade.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "admin/keys/key_change.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/facts.hpp"

namespace gpucryptfs {

// --other-secret-file and --drop-old-slots.
class OldKeys {
 public:
  enum class Dropping : uint8_t { offered, never };
  explicit OldKeys(Arguments& arguments, Dropping dropping = Dropping::offered);
  OldKeys(const OldKeys&) = delete;
  OldKeys& operator=(const OldKeys&) = delete;

  [[nodiscard]] std::vector<Credential> secrets() const;
  [[nodiscard]] bool drops_slots() const { return drops_slots_; }

  // Leaves no slot without a key pair, or throws. It names what will stop working, and if it `may_ask`, it asks for the
  // secrets that are lacking.
  void settle(KeyChange& change, VaultAccess& access, bool may_ask);

  // After the commit. They show the recovery key that takes the place of one that was dropped, and so must be called.
  void print_with(const std::string& text) const;
  void print_with(Facts facts) const;

 private:
  std::vector<std::string> files_;
  bool drops_slots_ = false;
  std::vector<Slot> dropped_;
  std::vector<uint32_t> revoked_;
  std::optional<LockedBytes> new_recovery_key_;
};

}  // namespace gpucryptfs
