// Packs gather chunks. Each has an index of the same name, which lists only their ids.
#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "backup/store.hpp"

namespace gpucryptfs {

struct PackedChunk {
  ChunkId id{};
  uint32_t plain_size = 0;
  uint32_t stored_size = 0;
  uint64_t offset = 0;
};

std::vector<ChunkId> read_index(const BackupStore& store, const std::string& name);

// Thread-safe.
class PackWriter {
 public:
  explicit PackWriter(const BackupStore& store) : store_(store) {}

  // `stored` is from compress_chunk. Publishes the pack if it is full.
  void add(const ChunkId& id, size_t plain_size, ByteView stored);
  // Publishes the rest, and makes every pack of the store durable. No `add` may run beside it.
  void finish();

 private:
  struct Pack {
    std::vector<PackedChunk> chunks;
    Bytes data;
  };

  void publish(const Pack& pack) const;

  const BackupStore& store_;
  std::mutex mutex_;
  Pack filling_;
};

// The tables of all packs of a store. Thread-safe once made.
class PackReader {
 public:
  struct Pack {
    std::string name;
    std::vector<PackedChunk> chunks;
    std::optional<Error> error;  // Why its table cannot be read.
  };

  explicit PackReader(const BackupStore& store);

  [[nodiscard]] const std::vector<Pack>& packs() const { return packs_; }

  // Both recompute the id. The second tries each copy in a pack that `may_use` accepts.
  Bytes read(const Pack& pack, const PackedChunk& chunk);
  Bytes read(const ChunkId& id, const std::function<bool(const Pack&)>& may_use = {});

 private:
  std::shared_ptr<File> open(const Pack& pack);

  const BackupStore& store_;
  std::vector<Pack> packs_;
  std::unordered_multimap<ChunkId, std::pair<const Pack*, const PackedChunk*>, ChunkIdHash> places_;
  std::mutex mutex_;  // Guards the next.
  std::deque<std::pair<const Pack*, std::shared_ptr<File>>> open_;
};

}  // namespace gpucryptfs
