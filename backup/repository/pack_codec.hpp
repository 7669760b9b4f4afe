// The plain bytes of an index, and of the table at the start of a pack. It does no I/O.
#pragma once

#include "backup/repository/chunks.hpp"

namespace gpucryptfs {

inline constexpr size_t kMostChunksInPack = 65536;

struct PackedChunk {
  ChunkId id{};
  uint32_t plain_size = 0;
  uint32_t stored_size = 0;
  uint64_t offset = 0;
};

// Decoding throws a damage error.
Bytes encode_index(FormatVersion version, const std::string& name, std::span<const PackedChunk> chunks);
std::vector<ChunkId> decode_index(FormatVersion version, FieldReader fields, const std::string& name);
Bytes encode_pack_table(FormatVersion version, const std::string& name, std::span<const PackedChunk> chunks);
std::vector<PackedChunk> decode_pack_table(FormatVersion version, FieldReader fields, const std::string& name);

}  // namespace gpucryptfs
