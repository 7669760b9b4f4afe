#include "backup/repository/pack_codec.hpp"

namespace gpucryptfs {
namespace {

Bytes start_of(FormatVersion version, const std::string& kind, const std::string& name, size_t chunks) {
  Bytes start = encode_start(version, kind, name);
  put_number<uint32_t>(start, chunks);
  return start;
}

size_t read_count(FormatVersion version, FieldReader& fields, const std::string& kind, const std::string& name) {
  check_start(version, fields, kind, name);
  const auto chunks = fields.number<uint32_t>();
  if (chunks > kMostChunksInPack) throw malformed_backup();
  return chunks;
}

}  // namespace

Bytes encode_pack_table(FormatVersion version, const std::string& name, std::span<const PackedChunk> chunks) {
  Bytes table = start_of(version, "pack", name, chunks.size());
  for (const PackedChunk& chunk : chunks) {
    put_raw(table, chunk.id);
    put_number(table, chunk.plain_size);
    put_number(table, chunk.stored_size);
  }
  return table;
}

std::vector<PackedChunk> decode_pack_table(FormatVersion version, FieldReader fields, const std::string& name) {
  std::vector<PackedChunk> chunks(read_count(version, fields, "pack", name));
  uint64_t offset =
      start_of(version, "pack", name, 0).size() + chunks.size() * (sizeof(ChunkId) + 2 * sizeof(uint32_t));
  for (PackedChunk& chunk : chunks) {
    chunk = {fields.fixed<ChunkId>(), fields.number<uint32_t>(), fields.number<uint32_t>(), offset};
    if (chunk.plain_size > kLargestChunk || chunk.stored_size > chunk.plain_size) throw malformed_backup();
    offset += chunk.stored_size;
  }
  return chunks;
}

Bytes encode_index(FormatVersion version, const std::string& name, std::span<const PackedChunk> chunks) {
  std::vector<ChunkId> ids(chunks.size());
  std::ranges::transform(chunks, ids.begin(), &PackedChunk::id);
  std::ranges::sort(ids);
  Bytes index = start_of(version, "index", name, ids.size());
  for (const ChunkId& id : ids) put_raw(index, id);
  return index;
}

std::vector<ChunkId> decode_index(FormatVersion version, FieldReader fields, const std::string& name) {
  std::vector<ChunkId> ids(read_count(version, fields, "index", name));
  for (ChunkId& id : ids) fields.raw(id);
  return ids;
}

}  // namespace gpucryptfs
