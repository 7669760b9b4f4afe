#include "backup/repository/chunks.hpp"

#include <zstd.h>

#include <cstring>
#include <memory>

namespace gpucryptfs {
namespace {

constexpr size_t kSmallestChunk = 256 * kKiB;
// A cut falls where the hash's top bits are zero: on average 512 KiB after the smallest size.
constexpr unsigned kCutBits = 19;
constexpr size_t kWindow = 64;
constexpr int kZstdLevel = 3;

}  // namespace

Chunker::Chunker(const Key256& secret, std::vector<LockedKey256> later_id_keys)
    : id_key_(locked_copy(derive_key(secret, "gpucryptfs 1 chunk ids"))),
      later_id_keys_(std::move(later_id_keys)),
      gears_(256 * sizeof(uint64_t)) {
  hkdf_sha256(secret, {}, bytes_of("gpucryptfs 1 chunker"), gears_);
}

ChunkId Chunker::id_of(ByteView chunk, const std::function<bool(const ChunkId&)>& is_known) const {
  const ChunkId first = hmac_sha256(*id_key_, {chunk});
  if (later_id_keys_.empty()) return first;
  if (is_known) {
    for (auto key = later_id_keys_.rbegin(); key != later_id_keys_.rend(); ++key) {
      if (const ChunkId id = hmac_sha256(**key, {first}); is_known(id)) return id;
    }
    if (is_known(first)) return first;
  }
  return hmac_sha256(*later_id_keys_.back(), {first});
}

// The gear hash of Xia et al., "FastCDC". Each byte has left the hash kWindow bytes later.
size_t Chunker::cut(ByteView data) const {
  const size_t end = std::min(data.size(), kLargestChunk);
  const uint8_t* gears = gears_.data();
  uint64_t hash = 0;
#pragma GCC unroll 8
  for (size_t i = kSmallestChunk - kWindow; i < end; ++i) {
    uint64_t gear = 0;
    std::memcpy(&gear, gears + data[i] * sizeof(gear), sizeof(gear));
    hash = (hash << 1U) + gear;
    if (hash < uint64_t{1} << (64 - kCutBits) && i >= kSmallestChunk) [[unlikely]]
      return i + 1;
  }
  return end;
}

Bytes compress_chunk(ByteView plain) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  // The result gets no more memory than it needs, since packs hold many.
  thread_local Bytes scratch;
  scratch.resize(std::max(scratch.size(), ZSTD_compressBound(plain.size())));
  const size_t size =
      ZSTD_compressCCtx(context.get(), scratch.data(), scratch.size(), plain.data(), plain.size(), kZstdLevel);
  const ByteView stored = ZSTD_isError(size) != 0 || size >= plain.size() ? plain : ByteView(scratch).first(size);
  return {stored.begin(), stored.end()};
}

Bytes expand_chunk(Bytes stored, size_t plain_size) {
  if (plain_size > kLargestChunk) throw malformed_backup();
  if (stored.size() == plain_size) return stored;
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  Bytes plain(plain_size);
  if (ZSTD_decompressDCtx(context.get(), plain.data(), plain.size(), stored.data(), stored.size()) != plain_size) {
    throw malformed_backup();
  }
  return plain;
}

}  // namespace gpucryptfs
