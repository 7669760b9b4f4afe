#include "vault/format/marker_name.hpp"

#include "common/digest.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// A name is the hexadecimal of: generation | id | MAC.
constexpr size_t kIdAt = sizeof(uint32_t);
constexpr size_t kNameMacAt = kIdAt + sizeof(MarkerId);
using NameBytes = std::array<uint8_t, kNameMacAt + 16>;

NameBytes name_under(uint32_t generation, const MarkerId& id, const KeySet& keys) {
  std::array<uint8_t, sizeof(uint32_t)> key_set{};
  store_big_endian(key_set.data(), keys.id());
  NameBytes name{};
  store_big_endian(name.data(), generation);
  std::ranges::copy(id, &name[kIdAt]);
  const std::string label = format_label(keys.format(), "marker");
  const Digest mac =
      hmac_sha256(keys.header_key(generation).value(), {bytes_of(label), key_set, ByteView(name).first(kNameMacAt)});
  std::copy_n(mac.begin(), name.size() - kNameMacAt, &name[kNameMacAt]);
  return name;
}

}  // namespace

std::string encode_marker_name(const MarkerId& id, const KeySet& keys) {
  return to_hex(name_under(keys.newest_generation(), id, keys));
}

std::optional<MarkerId> decode_marker_name(std::string_view name, const KeySet& keys) {
  const std::optional<Bytes> bytes = from_hex(name);
  if (!bytes || bytes->size() != sizeof(NameBytes)) return std::nullopt;
  const auto generation = load_big_endian<uint32_t>(bytes->data());
  MarkerId id;
  std::copy_n(&(*bytes)[kIdAt], id.size(), id.begin());
  if (!keys.header_key(generation) || !equal_in_constant_time(name_under(generation, id, keys), *bytes))
    return std::nullopt;
  return id;
}

}  // namespace gpucryptfs
