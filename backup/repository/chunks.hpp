// Cutting data into chunks, naming them and compressing them.
#pragma once

#include "backup/repository/fields.hpp"
#include "common/locked_memory.hpp"

namespace gpucryptfs {

inline constexpr size_t kLargestChunk = 4 * kMiB;

using ChunkId = Digest;
// Made by locked_copy, and shared by the copies of what holds it.
using LockedKey256 = std::shared_ptr<const Key256>;

// Thread-safe. Both the cuts and the ids depend on a backup key's secret.
class Chunker {
 public:
  explicit Chunker(const Key256& secret, std::vector<LockedKey256> later_id_keys = {});

  // The length of the first chunk. If that is all of `data` and less than kLargestChunk, more data may move the cut.
  [[nodiscard]] size_t cut(ByteView data) const;
  // Each rotation gives a chunk a further id. This is the newest for which `is_known` holds, or else the newest of all.
  [[nodiscard]] ChunkId id_of(ByteView chunk, const std::function<bool(const ChunkId&)>& is_known = {}) const;
  [[nodiscard]] bool has_id(ByteView chunk, const ChunkId& id) const {
    return id_of(chunk, [&](const ChunkId& candidate) { return candidate == id; }) == id;
  }

 private:
  const LockedKey256 id_key_;
  const std::vector<LockedKey256> later_id_keys_;
  LockedBytes gears_;
};

// A zstd frame if that is shorter, or else the same bytes.
Bytes compress_chunk(ByteView plain);
// Throws a damage error unless it gives exactly `plain_size` bytes, which is at most kLargestChunk.
Bytes expand_chunk(Bytes stored, size_t plain_size);

}  // namespace gpucryptfs
