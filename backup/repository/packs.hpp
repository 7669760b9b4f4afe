// Packs gather chunks. Each has an index of the same name, which lists only their ids.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "backup/repository/store.hpp"

namespace gpucryptfs {

inline constexpr size_t kFullPack = 16 * kMiB;

using ChunkSet = std::unordered_set<ChunkId, ChunkIdHash>;

struct PackedChunk {
  ChunkId id{};
  uint32_t plain_size = 0;
  uint32_t stored_size = 0;
  uint64_t offset = 0;
};

// The plain bytes of an index, and of the table at the start of a pack. Decoding throws a damage error.
Bytes encode_index(const std::string& name, std::span<const PackedChunk> chunks);
std::vector<ChunkId> decode_index(FieldReader fields, const std::string& name);
Bytes encode_pack_table(const std::string& name, std::span<const PackedChunk> chunks);
std::vector<PackedChunk> decode_pack_table(FieldReader fields, const std::string& name);

std::vector<ChunkId> read_index(const BackupStore& store, const std::string& name);

// Thread-safe.
class PackWriter {
 public:
  explicit PackWriter(const BackupStore& store) : store_(store) {}

  // `stored` is from compress_chunk. Publishes the pack if it is full.
  void add(const ChunkId& id, size_t plain_size, Bytes stored);
  // Publishes the rest, and makes every pack of the store durable. Returns the names of the new ones. No `add` may run
  // beside it.
  std::vector<std::string> finish();

 private:
  struct Pack {
    std::string name = new_backup_file_name();
    std::vector<PackedChunk> chunks;
    std::vector<Bytes> stored_forms;
    size_t size = 0;
  };

  void publish(const Pack& pack) const;

  const BackupStore& store_;
  std::mutex mutex_;  // Guards all below.
  Pack filling_;
  std::vector<std::string> names_;
  size_t being_published_ = 0;
  std::condition_variable published_;
};

// The tables of all packs of a store. Thread-safe once made.
class PackReader {
 public:
  struct Pack {
    std::string name;
    std::vector<PackedChunk> chunks;
    std::optional<Error> error;  // Why its table cannot be read.
  };

  explicit PackReader(const BackupStore& store) : PackReader(store, store.list(Shelf::packs)) {}
  // Of these packs only, whose names are sorted.
  PackReader(const BackupStore& store, std::vector<std::string> names);

  // By name.
  [[nodiscard]] const std::vector<Pack>& packs() const { return packs_; }
  [[nodiscard]] bool lists(const ChunkId& id) const { return places_.contains(id); }

  // Both recompute the id. The second tries each copy in a pack that `may_use` accepts.
  Bytes read(const Pack& pack, const PackedChunk& chunk);
  Bytes read(const ChunkId& id, const std::function<bool(const Pack&)>& may_use = {});
  // A deleted pack frees no space while it is open.
  void close(const Pack& pack);

 private:
  std::shared_ptr<File> open(const Pack& pack);

  const BackupStore& store_;
  std::vector<Pack> packs_;
  std::unordered_multimap<ChunkId, std::pair<const Pack*, const PackedChunk*>, ChunkIdHash> places_;
  std::mutex mutex_;  // Guards the next.
  std::deque<std::pair<const Pack*, std::shared_ptr<File>>> open_;
};

}  // namespace gpucryptfs
