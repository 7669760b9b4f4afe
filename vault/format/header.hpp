// The header at the start of each stored file, and the names of markers. docs/format.md gives their bytes.
#pragma once

#include "common/error.hpp"
#include "keywrap/key_set.hpp"
#include "vault/format/layout.hpp"

namespace gpucryptfs {

using FileId = std::array<uint8_t, 16>;
using MarkerId = std::array<uint8_t, 8>;

// What the file looked like when it was last flushed.
struct LengthRecord {
  PlainOffset plain_size{};
  bool had_holes = false;
  MarkerId marker{};

  bool operator==(const LengthRecord&) const = default;
};

struct Header {
  FileId file_id{};
  WrappedSecret secret;
  LengthRecord record;
};

// A multiple of 16.
size_t header_size(const KeySet& keys);

// `output` and `stored` are header_size(keys) bytes. Decoding checks the MAC, and throws a damage error that
// names `label`.
void encode_header(const Header& header, const KeySet& keys, MutableBytes output);
Header decode_header(ByteView stored, const KeySet& keys, std::string_view label);

PageKey derive_page_key(const Key256& file_secret, const FileId& file_id, const KeySet& keys);

// "<label> is damaged: <finding>", with advice.
Error file_damage(std::string_view label, std::string_view finding);

// A marker is an empty file, so its name is all that it stores. This uses the newest generation.
std::string encode_marker_name(const MarkerId& id, const KeySet& keys);
// Nothing unless the name is authentic under one of the generations.
std::optional<MarkerId> decode_marker_name(std::string_view name, const KeySet& keys);

}  // namespace gpucryptfs
