// The names of markers. A marker is an empty file, so its name is all that it stores.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "keywrap/key_set.hpp"

namespace gpucryptfs {

// It has 40 bits, or 64 in format 1. No marker of format 2 has the id 0.
using MarkerId = uint64_t;
inline constexpr size_t kMarkerIdSize = 5;

// Where a marker was made. A sync tool can bring it to other copies of the vault.
struct MarkerOrigin {
  std::array<uint8_t, 4> machine{};
  std::array<uint8_t, 4> directory{};
};

struct MarkerName {
  MarkerId id = 0;
  MarkerOrigin origin{};
  bool is_format_1 = false;
};

MarkerId new_marker_id();
MarkerOrigin marker_origin(std::string_view machine, uint64_t directory_inode, const KeySet& keys);

// In format 2, under the newest generation.
std::string encode_marker_name(const MarkerName& marker, const KeySet& keys);
// Nothing unless the name is authentic under a generation that is not retired.
std::optional<MarkerName> decode_marker_name(std::string_view name, const KeySet& keys);

}  // namespace gpucryptfs
