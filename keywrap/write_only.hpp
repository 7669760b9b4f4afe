// What a config holds for its write-only keys. docs/format.md gives the bytes. Nothing here touches a file.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "common/bytes.hpp"

namespace gpucryptfs {

inline constexpr size_t kMaxWriteOnlyKeys = 1024;

struct WriteOnlyEntry {
  uint32_t id = 0;
  // Its public key and its shared key, and what it needs for writing. A revoked key has neither.
  Bytes wrapped_keys{};
  Bytes message{};
  // The newest generation when it was revoked, or 0. Its files of that and older generations count only if listed.
  uint32_t revoked_under = 0;
};

struct WriteOnlyKeys {
  // By rising id. A key of format 1 has an entry only once it is revoked.
  std::vector<WriteOnlyEntry> entries;

  // Null if there is none.
  [[nodiscard]] const WriteOnlyEntry* find(uint32_t id) const;
};

// The config's member `write_only_keys`.
void format_write_only_keys(const WriteOnlyKeys& keys, nlohmann::json& document);
WriteOnlyKeys parse_write_only_keys(const nlohmann::json& document);

}  // namespace gpucryptfs
