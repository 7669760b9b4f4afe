// What a config holds for its write-only keys. docs/format.md gives the bytes. Nothing here touches a file.
#pragma once

#include "keywrap/json/config_json.hpp"

namespace gpucryptfs {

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
  // By these, a key tells that the config's writer had the keys of an epoch that it has seen.
  Bytes epoch_proofs;

  // Null if there is none.
  [[nodiscard]] const WriteOnlyEntry* find(uint32_t id) const;
};

// The config's members `write_only_keys` and `epoch_proofs`.
void format_write_only_keys(const WriteOnlyKeys& keys, Json& document);
WriteOnlyKeys parse_write_only_keys(const Json& document);

}  // namespace gpucryptfs
