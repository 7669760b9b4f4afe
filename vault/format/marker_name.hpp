// A marker is an empty file, so its name is all that it stores. docs/format.md gives its bytes.
#pragma once

#include "vault/format/header.hpp"

namespace gpucryptfs {

// Under the newest generation.
std::string encode_marker_name(const MarkerId& id, const KeySet& keys);
// Nothing unless the name is authentic under one of the generations.
std::optional<MarkerId> decode_marker_name(std::string_view name, const KeySet& keys);

}  // namespace gpucryptfs
