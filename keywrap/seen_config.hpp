// What this machine remembers of the newest config that it has seen at a path, so that it notices an older one there.
// It is kept in the user's own state directory, which whoever can change the store cannot reach.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "keywrap/config.hpp"

namespace gpucryptfs {

struct SeenConfig {
  uint32_t revision = 0;
  bool is_upgraded = false;
  std::string newest_epoch;  // Fingerprints, in hex.
  std::set<std::string> slots{};

  bool operator==(const SeenConfig& other) const = default;
};

// Parsing throws a damage error for what is malformed.
std::string format_seen_config(const SeenConfig& seen);
SeenConfig parse_seen_config(std::string_view text);

std::string fingerprint_of(const HpkePublicKeys& slot);

// For one unlocked config. A write-only key has its own, with the epochs that it was granted.
class ConfigMemory {
 public:
  ConfigMemory(const std::filesystem::path& vault, const Config& config, const Key256& master_key);
  ConfigMemory(const std::filesystem::path& vault, const Config& config, const Epochs& epochs);

  [[nodiscard]] const std::optional<SeenConfig>& last_seen() const { return last_seen_; }
  [[nodiscard]] bool is_behind() const;
  [[nodiscard]] bool lacks_epoch() const { return last_seen_ && !epochs_.contains(last_seen_->newest_epoch); }
  // Whether this machine has seen newer keys of the same vault at another path.
  [[nodiscard]] bool is_behind_another_copy() const;

  // Makes this the config that was last seen. A failure is ignored, since a vault must open with no home directory too.
  void remember() const;

 private:
  std::filesystem::path file_;  // Empty if the user has no place for it.
  SeenConfig present_;
  std::set<std::string> epochs_;
  std::optional<SeenConfig> last_seen_;
};

}  // namespace gpucryptfs
