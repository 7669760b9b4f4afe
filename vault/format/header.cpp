#include "vault/format/header.hpp"

#include <fmt/format.h>

#include "common/digest.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kMagic = "GCFS";
constexpr uint16_t kHadHoles = 1;

constexpr size_t kVersionAt = 4;
constexpr size_t kFlagsAt = 6;
constexpr size_t kKeySetAt = 8;
constexpr size_t kGenerationAt = 12;
constexpr size_t kFileIdAt = 16;
constexpr size_t kPlainSizeAt = 32;
constexpr size_t kMarkerAt = 40;
constexpr size_t kSecretAt = 48;
constexpr size_t kMacSize = sizeof(Digest);

// A marker's name is the hexadecimal of: generation | id | MAC.
constexpr size_t kMarkerIdAt = sizeof(uint32_t);
constexpr size_t kNameMacAt = kMarkerIdAt + sizeof(MarkerId);
using NameBytes = std::array<uint8_t, kNameMacAt + 16>;

NameBytes name_under(uint32_t generation, const MarkerId& id, const KeySet& keys) {
  std::array<uint8_t, sizeof(uint32_t)> key_set{};
  store_big_endian(key_set.data(), keys.id());
  NameBytes name{};
  store_big_endian(name.data(), generation);
  std::ranges::copy(id, &name[kMarkerIdAt]);
  const std::string label = format_label(FormatVersion::v1, "marker");
  const Digest mac =
      hmac_sha256(keys.header_key(generation).value(), {bytes_of(label), key_set, ByteView(name).first(kNameMacAt)});
  std::copy_n(mac.begin(), name.size() - kNameMacAt, &name[kNameMacAt]);
  return name;
}

}  // namespace

size_t header_size(const KeySet& keys) { return kSecretAt + round_up(keys.wrapped_size(), 16) + kMacSize; }

void encode_header(const Header& header, const KeySet& keys, MutableBytes output) {
  std::ranges::fill(output, 0);
  std::ranges::copy(bytes_of(kMagic), output.begin());
  store_big_endian(&output[kVersionAt], number_of(FormatVersion::v1));
  store_big_endian<uint16_t>(&output[kFlagsAt], header.record.had_holes ? kHadHoles : 0);
  store_big_endian(&output[kKeySetAt], keys.id());
  store_big_endian(&output[kGenerationAt], header.secret.generation);
  std::ranges::copy(header.file_id, &output[kFileIdAt]);
  store_big_endian(&output[kPlainSizeAt], header.record.plain_size.value());
  std::ranges::copy(header.record.marker, &output[kMarkerAt]);
  std::ranges::copy(header.secret.bytes, &output[kSecretAt]);

  const Key256 key = keys.header_key(header.secret.generation).value();
  std::ranges::copy(hmac_sha256(key, {output.first(output.size() - kMacSize)}), output.last(kMacSize).begin());
}

Header decode_header(ByteView stored, const KeySet& keys, std::string_view label) {
  Header header;
  header.secret.generation = load_big_endian<uint32_t>(&stored[kGenerationAt]);
  const std::optional<Key256> key =
      keys.is_retired(header.secret.generation) ? std::nullopt : keys.header_key(header.secret.generation);
  if (!key && header.secret.generation > keys.newest_generation()) {
    throw damage_error(
        fmt::format("cannot open {}: its header has been changed, or the vault's keys were rotated after "
                    "this config was read",
                    quote(label)));
  }
  if (!key ||
      !equal_in_constant_time(hmac_sha256(*key, {stored.first(stored.size() - kMacSize)}), stored.last(kMacSize))) {
    throw file_damage(label, key ? "its header has been changed, or is another vault's"
                                 : "its header has been changed, or was written with retired keys");
  }
  if (!text_of(stored).starts_with(kMagic) || load_big_endian<uint32_t>(&stored[kKeySetAt]) != keys.id()) {
    throw file_damage(label, "its header belongs to another part of the vault");
  }
  const auto flags = load_big_endian<uint16_t>(&stored[kFlagsAt]);
  if (known_format(load_big_endian<uint16_t>(&stored[kVersionAt])) != FormatVersion::v1 || (flags & ~kHadHoles) != 0) {
    throw Error(fmt::format("{} is stored in a newer format; upgrade gpucryptfs", quote(label)));
  }

  std::copy_n(&stored[kFileIdAt], header.file_id.size(), header.file_id.begin());
  header.record.plain_size = PlainOffset(load_big_endian<uint64_t>(&stored[kPlainSizeAt]));
  if (header.record.plain_size > Layout::kMaxPlainSize)
    throw file_damage(label, "its recorded length is impossibly large");
  header.record.had_holes = (flags & kHadHoles) != 0;
  std::copy_n(&stored[kMarkerAt], header.record.marker.size(), header.record.marker.begin());
  header.secret.bytes.assign(&stored[kSecretAt], &stored[kSecretAt] + keys.wrapped_size());
  return header;
}

PageKey derive_page_key(const Key256& file_secret, const FileId& file_id, const KeySet& keys) {
  std::string info = format_label(FormatVersion::v1, "file");
  info += text_of(file_id);
  info += static_cast<char>(keys.page_mode());
  Secret<2 * Key256::size()> derived;
  // GCM needs only the first key, which does not depend on how much is derived.
  const size_t size = keys.page_mode() == PageMode::aes_256_cbc ? derived.size() : Key256::size();
  hkdf_sha256(file_secret, keys.first_epoch()->content_salt, bytes_of(info), MutableBytes(derived).first(size));
  return {keys.page_mode(), Key256(ByteView(derived).first(Key256::size())),
          Key256(ByteView(derived).last(Key256::size()))};
}

Error file_damage(std::string_view label, std::string_view finding) {
  return damage_error(fmt::format("{} is damaged: {}; restore it from a backup", quote(label), finding));
}

std::string encode_marker_name(const MarkerId& id, const KeySet& keys) {
  return to_hex(name_under(keys.newest_generation(), id, keys));
}

std::optional<MarkerId> decode_marker_name(std::string_view name, const KeySet& keys) {
  const std::optional<Bytes> bytes = from_hex(name);
  if (!bytes || bytes->size() != sizeof(NameBytes)) return std::nullopt;
  const auto generation = load_big_endian<uint32_t>(bytes->data());
  MarkerId id;
  std::copy_n(&(*bytes)[kMarkerIdAt], id.size(), id.begin());
  if (!keys.header_key(generation) || keys.is_retired(generation) ||
      !equal_in_constant_time(name_under(generation, id, keys), *bytes))
    return std::nullopt;
  return id;
}

}  // namespace gpucryptfs
