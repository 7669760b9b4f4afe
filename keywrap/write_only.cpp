#include "keywrap/write_only.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/text.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/json/config_json.hpp"

namespace gpucryptfs {
namespace {

Bytes hex_member(const Json& object, const char* name) {
  std::optional<Bytes> bytes = from_hex(text_member(object, name));
  if (!bytes || bytes->empty()) throw damage_error(fmt::format("its member '{}' is not bytes in hex", name));
  return std::move(*bytes);
}

WriteOnlyEntry parse_write_only_entry(const Json& json) {
  WriteOnlyEntry entry{.id = number_member(json, "id")};
  if (entry.id <= 1) throw damage_error("a write-only key's id is too low");
  if (json.contains("revoked_under")) {
    entry.revoked_under = number_member(json, "revoked_under");
    if (entry.revoked_under == 0) throw damage_error("a write-only key was revoked under no generation");
    return entry;
  }
  entry.wrapped_keys = bytes_member(json, "public_key", 2 * Key256::size() + kKeyWrapOverhead);
  entry.message = hex_member(json, "message");
  return entry;
}

}  // namespace

const WriteOnlyEntry* WriteOnlyKeys::find(uint32_t id) const {
  const auto found = std::ranges::lower_bound(entries, id, {}, &WriteOnlyEntry::id);
  return found != entries.end() && found->id == id ? &*found : nullptr;
}

void format_write_only_keys(const WriteOnlyKeys& keys, Json& document) {
  for (const WriteOnlyEntry& entry : keys.entries) {
    Json json{{"id", entry.id}};
    if (entry.revoked_under != 0) {
      json["revoked_under"] = entry.revoked_under;
    } else {
      json["public_key"] = to_hex(entry.wrapped_keys);
      json["message"] = to_hex(entry.message);
    }
    document["write_only_keys"].push_back(std::move(json));
  }
}

WriteOnlyKeys parse_write_only_keys(const Json& document) {
  WriteOnlyKeys keys;

  if (!document.contains("write_only_keys")) return keys;
  for (const Json& json : list_member(document, "write_only_keys", kMaxWriteOnlyKeys)) {
    WriteOnlyEntry entry = parse_write_only_entry(json);
    if (!keys.entries.empty() && entry.id <= keys.entries.back().id) {
      throw damage_error("its write-only keys are out of order");
    }
    keys.entries.push_back(std::move(entry));
  }
  return keys;
}

}  // namespace gpucryptfs
