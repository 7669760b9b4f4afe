#include "vault/format/marker_name.hpp"

#include <algorithm>

#include "common/digest.hpp"
#include "common/format_version.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// format 1:  generation 4 | id 8 | MAC
// format 2:  generation 4 | id 8 | machine 4 | directory 4 | MAC
constexpr size_t kMarkerIdAt = sizeof(uint32_t);
constexpr size_t kOriginAt = kMarkerIdAt + sizeof(MarkerId);
constexpr size_t kMarkerFieldsSize = kOriginAt + sizeof(MarkerOrigin);
constexpr size_t kMarkerMacSize = 16;

Digest marker_mac(FormatVersion format, const Key256& header_key, uint32_t key_set, ByteView fields) {
  std::array<uint8_t, sizeof(uint32_t)> set{};
  store_big_endian(set.data(), key_set);
  return hmac_sha256(header_key, {bytes_of(format_label(format, "marker")), set, fields});
}

}  // namespace

MarkerId new_marker_id() {
  const auto random = kernel_random<std::array<uint8_t, sizeof(MarkerId)>>();
  return 1 + load_big_endian<MarkerId>(random.data()) % ((MarkerId{1} << (8 * kMarkerIdSize)) - 1);
}

MarkerOrigin marker_origin(std::string_view machine, uint64_t directory_inode, const KeySet& keys) {
  const Key256 key = derive_key(keys.first_epoch()->name_key, format_label(FormatVersion::v2, "marker origin"));
  MarkerOrigin origin;
  std::copy_n(hmac_sha256(key, {bytes_of(machine)}).begin(), origin.machine.size(), origin.machine.begin());
  store_big_endian(origin.directory.data(), static_cast<uint32_t>(directory_inode));
  return origin;
}

std::string encode_marker_name(const MarkerName& marker, const KeySet& keys) {
  std::array<uint8_t, kMarkerFieldsSize> fields{};
  store_big_endian(fields.data(), keys.newest_generation());
  store_big_endian(&fields[kMarkerIdAt], marker.id);
  std::ranges::copy(marker.origin.directory, std::ranges::copy(marker.origin.machine, &fields[kOriginAt]).out);
  const Digest mac =
      marker_mac(FormatVersion::v2, keys.header_key(keys.newest_generation()).value(), keys.id(), fields);
  return to_hex(fields) + to_hex(ByteView(mac).first(kMarkerMacSize));
}

std::optional<MarkerName> decode_marker_name(std::string_view name, const KeySet& keys) {
  const Bytes bytes = from_hex(name).value_or(Bytes());
  MarkerName marker{.is_format_1 = bytes.size() == kOriginAt + kMarkerMacSize};
  if (!marker.is_format_1 && bytes.size() != kMarkerFieldsSize + kMarkerMacSize) return std::nullopt;
  const auto generation = load_big_endian<uint32_t>(bytes.data());
  const std::optional<Key256> key = keys.header_key(generation);
  if (!key || keys.is_retired(generation)) return std::nullopt;
  const Digest mac = marker_mac(marker.is_format_1 ? FormatVersion::v1 : FormatVersion::v2, *key, keys.id(),
                                ByteView(bytes).first(bytes.size() - kMarkerMacSize));
  if (!equal_in_constant_time(ByteView(mac).first(kMarkerMacSize), ByteView(bytes).last(kMarkerMacSize))) {
    return std::nullopt;
  }
  marker.id = load_big_endian<MarkerId>(&bytes[kMarkerIdAt]);
  if (marker.is_format_1) return marker;
  auto& [machine, directory] = marker.origin;
  std::copy_n(&bytes[kOriginAt], machine.size(), machine.begin());
  std::copy_n(&bytes[kOriginAt + machine.size()], directory.size(), directory.begin());
  return marker;
}

}  // namespace gpucryptfs
