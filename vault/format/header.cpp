#include "vault/format/header.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/damage_cause.hpp"
#include "common/digest.hpp"
#include "common/format_version.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kMagic = "G\2";
constexpr size_t kGenerationAt = 2;
constexpr size_t kEpochAt = 3;
constexpr size_t kPlaceTagAt = 5;
constexpr size_t kMarkerAt = 11;
constexpr size_t kFileIdAt = 16;
constexpr size_t kStateAt = 32;
constexpr size_t kSecretAt = 48;
// The state's second part and the MAC come last.
constexpr size_t kStatePartSize = sizeof(StoredState) / 2;
constexpr size_t kMacSize = 16;

namespace old_header {
constexpr std::string_view kMagic = "GCFS";
constexpr size_t kVersionAt = 4;
constexpr size_t kFlagsAt = 6;
constexpr size_t kKeySetAt = 8;
constexpr size_t kGenerationAt = 12;
constexpr size_t kPlainSizeAt = 32;
constexpr size_t kMarkerAt = 40;
constexpr uint16_t kHadHoles = 1;
}  // namespace old_header

Digest header_mac(ByteView stored, const Key256& key, uint32_t key_set) {
  static const std::string label = format_label(FormatVersion::v2, "header");
  std::array<uint8_t, sizeof(uint32_t)> set{};
  store_big_endian(set.data(), key_set);
  return hmac_sha256(key, {bytes_of(label), set, stored.first(stored.size() - kMacSize)});
}

bool has_right_mac(ByteView stored, const Header& header, const KeySet& keys) {
  const std::optional<Key256> key = keys.header_key(header.secret.generation);
  if (!key) return false;
  if (header.is_format_1) {
    return equal_in_constant_time(hmac_sha256(*key, {stored.first(stored.size() - sizeof(Digest))}),
                                  stored.last(sizeof(Digest)));
  }
  const Digest mac = header_mac(stored, *key, keys.id());
  return equal_in_constant_time(ByteView(mac).first(kMacSize), stored.last(kMacSize));
}

// Only the format and the generation.
Header unchecked_start_of(ByteView stored) {
  Header header{.is_format_1 = text_of(stored).starts_with(old_header::kMagic)};
  header.secret.generation =
      header.is_format_1 ? load_big_endian<uint32_t>(&stored[old_header::kGenerationAt]) : stored[kGenerationAt];
  return header;
}

void decode_old_fields(ByteView stored, const KeySet& keys, std::string_view label, Header& header) {
  if (load_big_endian<uint32_t>(&stored[old_header::kKeySetAt]) != keys.id()) {
    throw file_damage(label, "its header belongs to another part of the vault");
  }
  const auto flags = load_big_endian<uint16_t>(&stored[old_header::kFlagsAt]);
  const PlainOffset size(load_big_endian<uint64_t>(&stored[old_header::kPlainSizeAt]));
  if (load_big_endian<uint16_t>(&stored[old_header::kVersionAt]) != 1 || flags > old_header::kHadHoles ||
      size > Layout::kMaxPlainSize) {
    throw file_damage(label, "its header is malformed");
  }
  header.had_holes = flags == old_header::kHadHoles;
  header.marker = load_big_endian<MarkerId>(&stored[old_header::kMarkerAt]);
  header.state = {.size = size, .counter = Stamp(kFirstEpoch, 1)};
  const PageRange pages{kFirstPage, Layout(stored.size()).page_after(size)};
  if (!pages.empty()) header.state.runs = {{pages, Stamp::format_1()}};
}

void decode_fields(ByteView stored, std::string_view label, Header& header) {
  StoredState parts{};
  std::ranges::copy(stored.last(kStatePartSize + kMacSize).first(kStatePartSize),
                    std::ranges::copy(stored.subspan(kStateAt, kStatePartSize), parts.begin()).out);
  std::optional<RecordedState> state = decode_state(parts, load_big_endian<EpochId>(&stored[kEpochAt]));
  if (!state ||
      (!state->runs.empty() && state->runs.back().pages.end > Layout(stored.size()).page_after(state->size))) {
    throw file_damage(label, "its header is malformed");
  }
  header.state = std::move(*state);
  for (const uint8_t byte : stored.subspan(kMarkerAt, kMarkerIdSize)) header.marker = header.marker << 8U | byte;
}

}  // namespace

size_t header_size(const KeySet& keys) {
  return kSecretAt + round_up(keys.wrapped_size(), 16) + kStatePartSize + kMacSize;
}

void encode_header(const Header& header, const KeySet& keys, MutableBytes output) {
  std::ranges::fill(output, 0);
  std::ranges::copy(bytes_of(kMagic), output.begin());
  output[kGenerationAt] = static_cast<uint8_t>(header.secret.generation);
  store_big_endian(&output[kEpochAt], header.state.counter.epoch());
  // The place tag then covers the id's three highest bytes.
  store_big_endian(&output[kFileIdAt - sizeof(MarkerId)], header.is_format_1 ? 0 : header.marker);
  std::ranges::copy(header.identity.tag, &output[kPlaceTagAt]);
  std::ranges::copy(header.identity.id, &output[kFileIdAt]);
  const StoredState state = encode_state(header.state).value();
  std::copy_n(state.begin(), kStatePartSize, &output[kStateAt]);
  std::ranges::copy(header.secret.bytes, &output[kSecretAt]);
  std::copy_n(&state[kStatePartSize], kStatePartSize, output.last(kStatePartSize + kMacSize).begin());
  const Digest mac = header_mac(output, keys.header_key(header.secret.generation).value(), keys.id());
  std::copy_n(mac.begin(), kMacSize, output.last(kMacSize).begin());
}

bool is_of_later_generation(ByteView stored, const KeySet& keys) {
  Header header = unchecked_start_of(stored);
  uint32_t& generation = header.secret.generation;
  if (generation <= keys.newest_generation() || generation > UINT8_MAX || !identity_in(stored)) return false;
  Bytes mended(stored.begin(), stored.end());
  for (generation = keys.newest_generation(); generation > 0; --generation) {
    mended[header.is_format_1 ? old_header::kGenerationAt + sizeof(uint32_t) - 1 : kGenerationAt] =
        static_cast<uint8_t>(generation);
    if (has_right_mac(mended, header, keys)) return false;
  }
  return true;
}

Header decode_header(ByteView stored, const KeySet& keys, std::string_view label) {
  const std::optional<FileIdentity> identity = identity_in(stored);
  if (!identity) throw file_damage(label, "its header has been changed");
  Header header = unchecked_start_of(stored);
  header.identity = *identity;
  if (is_of_later_generation(stored, keys)) {
    throw ExplainedDamage(
        fmt::format(
            "cannot open {}: its keys are from a later rotation than the config, as when an older config or copy "
            "was put back; put the newest config back, or bring the copy back again, into an empty directory or "
            "with 'rsync --checksum'; if the keys were rotated just now, open the vault again",
            quote(label)),
        DamageCause::later_generation);
  }
  if (!has_right_mac(stored, header, keys))
    throw file_damage(label, "its header has been changed, or is another vault's");
  if (header.is_format_1) {
    decode_old_fields(stored, keys, label, header);
  } else {
    decode_fields(stored, label, header);
  }
  header.secret.bytes.assign(&stored[kSecretAt], &stored[kSecretAt] + keys.wrapped_size());
  return header;
}

std::optional<FileIdentity> identity_in(ByteView start) {
  if (start.size() < kIdentityEnd) return std::nullopt;
  FileIdentity identity;
  std::copy_n(&start[kFileIdAt], identity.id.size(), identity.id.begin());
  if (text_of(start).starts_with(old_header::kMagic)) return identity;
  if (!text_of(start).starts_with(kMagic)) return std::nullopt;
  std::copy_n(&start[kPlaceTagAt], identity.tag.size(), identity.tag.begin());
  return identity;
}

PageKey derive_page_key(const Key256& file_secret, const FileId& file_id, Stamp stamp, KeySet& keys) {
  const EpochPtr epoch = stamp.has_version() ? keys.epoch(stamp.epoch()) : keys.first_epoch();
  if (!epoch) {
    throw ExplainedDamage(
        "a file was written under keys that this config lacks, as after a change of password; use the vault's newest "
        "config and password",
        DamageCause::missing_keys);
  }
  std::string info = format_label(stamp.has_version() ? FormatVersion::v2 : FormatVersion::v1, "file");
  info += text_of(file_id);
  info += static_cast<char>(keys.page_mode());
  if (stamp.has_version()) {
    std::array<uint8_t, sizeof(uint32_t)> part{};
    store_big_endian(part.data(), stamp.key_part());
    info += text_of(part);
  }
  Secret<2 * Key256::size()> derived;
  // GCM needs only the first key, which does not depend on how much is derived.
  const size_t size = keys.page_mode() == PageMode::aes_256_cbc ? derived.size() : Key256::size();
  hkdf_sha256(file_secret, epoch->content_salt, bytes_of(info), MutableBytes(derived).first(size));
  return {keys.page_mode(), Key256(ByteView(derived).first(Key256::size())),
          Key256(ByteView(derived).last(Key256::size()))};
}

Error file_damage(std::string_view label, std::string_view finding) {
  return damage_error(fmt::format("{} is damaged: {}; restore it from a backup", quote(label), finding));
}

}  // namespace gpucryptfs
