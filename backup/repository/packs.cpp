#include "backup/repository/packs.hpp"

#include "common/text.hpp"
#include "common/work_queue.hpp"
#include "gpu/runtime/gpu_error.hpp"
#include "storage/publisher.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kMostChunksInPack = 65536;
constexpr size_t kOpenPacks = 32;
// Bounds the memory beside a slow disk.
constexpr size_t kMostBeingPublished = 8;

// A file starts with its kind and its name, so that it cannot stand in for another.
Bytes start_of(std::string_view kind, const std::string& name, size_t chunks) {
  Bytes start;
  put_text(start, std::string(kind) + name);
  put_number<uint32_t>(start, chunks);
  return start;
}

size_t read_start(FieldReader& fields, std::string_view kind, const std::string& name) {
  if (fields.text() != std::string(kind) + name) throw damage_error("it was stored under another name");
  const auto chunks = fields.number<uint32_t>();
  if (chunks > kMostChunksInPack) throw malformed_backup();
  return chunks;
}

}  // namespace

Bytes encode_pack_table(const std::string& name, std::span<const PackedChunk> chunks) {
  Bytes table = start_of("pack ", name, chunks.size());
  for (const PackedChunk& chunk : chunks) {
    put_raw(table, chunk.id);
    put_number(table, chunk.plain_size);
    put_number(table, chunk.stored_size);
  }
  return table;
}

std::vector<PackedChunk> decode_pack_table(FieldReader fields, const std::string& name) {
  std::vector<PackedChunk> chunks(read_start(fields, "pack ", name));
  uint64_t offset = start_of("pack ", name, 0).size() + chunks.size() * (sizeof(ChunkId) + 2 * sizeof(uint32_t));
  for (PackedChunk& chunk : chunks) {
    chunk = {fields.fixed<ChunkId>(), fields.number<uint32_t>(), fields.number<uint32_t>(), offset};
    if (chunk.plain_size > kLargestChunk || chunk.stored_size > chunk.plain_size) throw malformed_backup();
    offset += chunk.stored_size;
  }
  return chunks;
}

Bytes encode_index(const std::string& name, std::span<const PackedChunk> chunks) {
  std::vector<ChunkId> ids(chunks.size());
  std::ranges::transform(chunks, ids.begin(), &PackedChunk::id);
  std::ranges::sort(ids);
  Bytes index = start_of("index ", name, ids.size());
  for (const ChunkId& id : ids) put_raw(index, id);
  return index;
}

std::vector<ChunkId> decode_index(FieldReader fields, const std::string& name) {
  std::vector<ChunkId> ids(read_start(fields, "index ", name));
  for (ChunkId& id : ids) fields.raw(id);
  return ids;
}

std::vector<ChunkId> read_index(const BackupStore& store, const std::string& name) {
  return decode_index(fields_of(*store.open(Shelf::index, name)), name);
}

void PackWriter::add(const ChunkId& id, size_t plain_size, Bytes stored) {
  std::unique_lock lock(mutex_);
  published_.wait(lock, [this] { return being_published_ < kMostBeingPublished; });
  filling_.chunks.push_back({id, static_cast<uint32_t>(plain_size), static_cast<uint32_t>(stored.size())});
  filling_.size += stored.size();
  filling_.stored_forms.push_back(std::move(stored));
  if (filling_.size < kFullPack && filling_.chunks.size() < kMostChunksInPack) return;

  const Pack full = std::exchange(filling_, {});
  names_.push_back(full.name);
  ++being_published_;
  lock.unlock();
  const auto make_room = [this] {
    const std::lock_guard again(mutex_);
    --being_published_;
    published_.notify_all();
  };
  run_each({[&] { publish(full); }, make_room});
}

std::vector<std::string> PackWriter::finish() {
  if (!filling_.chunks.empty()) {
    names_.push_back(filling_.name);
    publish(std::exchange(filling_, {}));
  }
  store_.sync(Shelf::index);
  store_.sync(Shelf::packs);
  return names_;
}

void PackWriter::publish(const Pack& pack) const {
  const std::string& name = pack.name;
  const Bytes table = encode_pack_table(name, pack.chunks);
  const Bytes index = encode_index(name, pack.chunks);
  // An index with no pack is ignored, but a pack with no index would not be reused after a kill.
  store_.publish(Shelf::index, name, {index});
  std::vector<ByteView> parts{table};
  parts.insert(parts.end(), pack.stored_forms.begin(), pack.stored_forms.end());
  store_.publish(Shelf::packs, name, parts);
}

PackReader::PackReader(const BackupStore& store, std::vector<std::string> names) : store_(store) {
  for (std::string& name : names) packs_.push_back({.name = std::move(name)});
  WorkQueue queue;
  for (Pack& pack : packs_) {
    queue.post([&store, &pack] {
      try {
        pack.chunks = decode_pack_table(fields_of(*store.open(Shelf::packs, pack.name)), pack.name);
      } catch (const GpuError&) {
        throw;
      } catch (const Error& error) {
        pack.error = error;
      }
    });
  }
  queue.finish();
  for (const Pack& pack : packs_) {
    for (const PackedChunk& chunk : pack.chunks) places_.emplace(chunk.id, std::pair(&pack, &chunk));
  }
}

std::shared_ptr<File> PackReader::open(const Pack& pack) {
  const std::lock_guard lock(mutex_);
  for (const auto& [opened, file] : open_) {
    if (opened == &pack) return file;
  }
  if (open_.size() == kOpenPacks) open_.pop_back();
  return open_.emplace_front(&pack, store_.open(Shelf::packs, pack.name)).second;
}

void PackReader::close(const Pack& pack) {
  const std::lock_guard lock(mutex_);
  std::erase_if(open_, [&](const auto& opened) { return opened.first == &pack; });
}

Bytes PackReader::read(const Pack& pack, const PackedChunk& chunk) {
  Bytes stored(chunk.stored_size);
  if (open(pack)->read(chunk.offset, stored) != stored.size()) throw malformed_backup();
  Bytes plain = expand_chunk(std::move(stored), chunk.plain_size);
  if (!store_.chunker().has_id(plain, chunk.id)) throw damage_error("a chunk is not what its id says");
  return plain;
}

Bytes PackReader::read(const ChunkId& id, const std::function<bool(const Pack&)>& may_use) {
  Error failure = damage_error("it needs a pack that is missing or unreadable");
  for (auto [place, end] = places_.equal_range(id); place != end; ++place) {
    const auto [pack, chunk] = place->second;
    if (may_use && !may_use(*pack)) continue;
    try {
      return read(*pack, *chunk);
    } catch (const GpuError&) {
      throw;
    } catch (const Error& error) {
      const std::string path = quote(store_.stored_path(Shelf::packs, pack->name));
      failure = error.failure() == Failure::damage ? damage_error("it needs the damaged pack " + path) : error;
    }
  }
  throw Error(failure);
}

}  // namespace gpucryptfs
