// The header at the start of each stored file. docs/format.md gives its bytes.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "crypto/page_cipher.hpp"
#include "keywrap/key_set.hpp"
#include "vault/format/map_codec.hpp"
#include "vault/format/marker_name.hpp"
#include "vault/format/place.hpp"

namespace gpucryptfs {

using FileId = std::array<uint8_t, 16>;
using PlaceTag = std::array<uint8_t, 6>;

struct FileIdentity {
  FileId id{};
  PlaceTag tag{};

  [[nodiscard]] Claim claim() const { return Claim::of_file(id, tag); }
};

// A header of format 1 is given in the same terms, with no holes in its state. It is only ever written in format 2.
struct Header {
  FileIdentity identity;
  WrappedSecret secret;
  MarkerId marker = 0;
  RecordedState state{};
  bool is_format_1 = false;
  bool had_holes = false;  // Only in format 1.
};

// A multiple of 16.
size_t header_size(const KeySet& keys);

// `output` and `stored` are header_size(keys) bytes, and the state must fit. Decoding checks the MAC, under any
// generation, and throws a damage error that names `label`.
void encode_header(const Header& header, const KeySet& keys, MutableBytes output);
Header decode_header(ByteView stored, const KeySet& keys, std::string_view label);

// Whether the header names a generation that is newer than these keys, and is not just one of theirs in which that
// number was changed. Nothing can check the rest of such a header.
bool is_of_later_generation(ByteView stored, const KeySet& keys);

// What the start of a stored file says, unchecked. Nothing if it does not look like a header.
inline constexpr size_t kIdentityEnd = 32;
std::optional<FileIdentity> identity_in(ByteView start);

// Throws damage if the stamp's epoch is unknown.
PageKey derive_page_key(const Key256& file_secret, const FileId& file_id, Stamp stamp, KeySet& keys);
// What a page's tag covers besides its IV and its data.
inline uint64_t associated_number(PageNumber page, size_t unused_bytes) { return unused_bytes << 52U | page.value(); }

// "<label> is damaged: <finding>", with advice.
Error file_damage(std::string_view label, std::string_view finding);

}  // namespace gpucryptfs
