#include "backup/repository/packs.hpp"

#include "common/text.hpp"
#include "common/work_queue.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {
namespace {

// Bounds the memory beside a slow disk.
constexpr size_t kMostBeingPublished = 8;

}  // namespace

std::vector<ChunkId> read_index(const BackupStore& store, const std::string& name) {
  return decode_index(store.format(), fields_of(*store.open(BackupFolder::index, name)), name);
}

void PackWriter::add(const ChunkId& id, size_t plain_size, Bytes stored) {
  Lock lock(mutex_);
  published_.wait(lock, [this]() REQUIRES(mutex_) { return being_published_ < kMostBeingPublished; });
  filling_.chunks.push_back({id, static_cast<uint32_t>(plain_size), static_cast<uint32_t>(stored.size())});
  filling_.size += stored.size();
  filling_.stored_forms.push_back(std::move(stored));
  if (filling_.size < kFullPack && filling_.chunks.size() < kMostChunksInPack) return;

  const Pack full = std::exchange(filling_, {});
  names_.push_back(full.name);
  ++being_published_;
  lock.unlock();
  const std::exception_ptr error = thrown_by([&] { publish(full); });
  lock.lock();
  --being_published_;
  published_.notify_all();
  if (error) std::rethrow_exception(error);
}

std::vector<std::string> PackWriter::finish() {
  const Lock lock(mutex_);
  if (!filling_.chunks.empty()) {
    names_.push_back(filling_.name);
    publish(std::exchange(filling_, {}));
  }
  store_.sync(BackupFolder::index);
  store_.sync(BackupFolder::packs);
  return names_;
}

void PackWriter::publish(const Pack& pack) const {
  const std::string& name = pack.name;
  const Bytes table = encode_pack_table(store_.format(), name, pack.chunks);
  const Bytes index = encode_index(store_.format(), name, pack.chunks);
  // An index with no pack is ignored, but a pack with no index would not be reused after a kill.
  store_.publish(BackupFolder::index, name, {index});
  std::vector<ByteView> parts{table};
  parts.insert(parts.end(), pack.stored_forms.begin(), pack.stored_forms.end());
  store_.publish(BackupFolder::packs, name, parts);
}

PackReader::PackReader(const BackupStore& store, std::vector<std::string> names) : store_(store) {
  for (std::string& name : names) packs_.push_back({.name = std::move(name)});
  WorkQueue queue;
  for (Pack& pack : packs_) {
    queue.post([&store, &pack] {
      try {
        pack.chunks =
            decode_pack_table(store.format(), fields_of(*store.open(BackupFolder::packs, pack.name)), pack.name);
      } catch (const GpuError&) {
        throw;
      } catch (const Error& error) {
        pack.error = error;
        pack.cause = cause_of(error);
      }
    });
  }
  queue.finish();
  for (const Pack& pack : packs_) {
    for (const PackedChunk& chunk : pack.chunks) places_.emplace(chunk.id, std::pair(&pack, &chunk));
  }
}

Bytes PackReader::read(const Pack& pack, const PackedChunk& chunk) {
  Bytes stored(chunk.stored_size);
  const auto file = open_.find_or_make(&pack, [&] { return store_.open(BackupFolder::packs, pack.name); });
  if (file->read(chunk.offset, stored) != stored.size()) throw malformed_backup();
  Bytes plain = expand_chunk(std::move(stored), chunk.plain_size);
  if (!store_.chunker().has_id(plain, chunk.id)) throw damage_error("a chunk's contents do not match its id");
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
      const std::string path = quote(store_.stored_path(BackupFolder::packs, pack->name));
      failure = error.failure() == Failure::damage ? damage_error("it needs the damaged pack " + path) : error;
    }
  }
  throw Error(failure);
}

}  // namespace gpucryptfs
