// The stored forms of a file's size and map: the state in its header, and the frames of a map file.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "common/bytes.hpp"
#include "common/digest.hpp"
#include "vault/format/page_map.hpp"

namespace gpucryptfs {

// The start of a chain value, by which a header names a frame.
using FrameName = std::array<uint8_t, 12>;

struct RecordedState {
  PlainOffset size{};
  uint64_t unsynced_bytes = 0;
  // If the map is in a map file, which then also gives the counter's version.
  std::optional<FrameName> frame{};
  Stamp counter{};
  // From page 0 on. The pages after them have the counter's stamp.
  std::vector<StampedPages> runs{};
};

using StoredState = std::array<uint8_t, 32>;

// Nothing if the runs do not fit.
std::optional<StoredState> encode_state(const RecordedState& state);
// Nothing if it is malformed. `epoch` is the header's.
std::optional<RecordedState> decode_state(const StoredState& stored, EpochId epoch);

// `changed` is in rising order, does not overlap, and has all pages that the frame before did not cover.
Bytes encode_frame(const PageMap& map, Stamp counter, std::span<const PageRange> changed);
// The frame that starts these bytes, or nothing if they hold no whole one.
ByteView first_frame_in(ByteView log);
// Changes a map that has only the covered pages, and returns the counter's version, or nothing if it is malformed.
std::optional<uint64_t> apply_frame(ByteView frame, PageMap& covered);

// `before` is the chain value of the frame before, or the file id.
Digest chain_value(const Key256& map_key, ByteView before, ByteView frame);
Key256 map_key_of(const Epoch& first_epoch);
FrameName name_of_frame(const Digest& chain);

}  // namespace gpucryptfs
