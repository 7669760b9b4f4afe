#include "tests/vault/contents/fixture.hpp"

#include "vault/pipeline/pipeline.hpp"

#include <fcntl.h>

#include "common/random.hpp"
#include "keywrap/config.hpp"

namespace gpucryptfs {

PageMode BareKeySet::page_mode() const {
  const char* name = std::getenv("GPUCRYPTFS_TEST_CIPHER");
  const std::optional<PageMode> mode = find_cipher(name == nullptr ? "aes-256-gcm" : name);
  if (!mode) throw Error("GPUCRYPTFS_TEST_CIPHER names no cipher");
  return *mode;
}

std::optional<Key256> BareKeySet::header_key(uint32_t generation) const {
  return generation == 1 ? std::optional(key_) : std::nullopt;
}

FreshSecret BareKeySet::take_fresh_secret() {
  FreshSecret fresh{kernel_random<Key256>(), {1, Bytes(wrapped_size())}};
  std::ranges::copy(fresh.secret, fresh.wrapped.bytes.begin());
  return fresh;
}

Key256 BareKeySet::unwrap(const WrappedSecret& wrapped) {
  ++unwrap_count;
  return Key256(ByteView(wrapped.bytes).first(Key256::size()));
}

void BareKeySet::start_epoch() {
  Epochs longer = *epochs_;
  const auto id = static_cast<EpochId>(longer.size() * 40503);
  longer.push_back(std::make_shared<const Epoch>(Epoch{id, kernel_random<Key256>(), kernel_random<Key256>()}));
  epochs_ = std::make_shared<const Epochs>(std::move(longer));
}

Change Change::random(std::mt19937_64& generator, const Layout& layout, uint64_t file_size, uint64_t scale) {
  const auto position = [&]() -> uint64_t {
    const uint64_t anywhere = generator() % scale;
    const uint64_t edge = layout.plain_start(layout.page_of(PlainOffset(anywhere))).value();
    const std::array choices{anywhere, anywhere, edge, edge + 1, edge - std::min<uint64_t>(edge, 1), file_size};
    return choices[generator() % choices.size()];
  };
  const uint64_t one = position();
  const uint64_t other = position();
  const uint64_t offset = std::min(one, other);
  const uint64_t length = generator() % 2 == 0 ? std::max(one, other) - offset + 1 : 1 + generator() % 5000;
  const uint64_t roll = generator() % 20;
  if (roll < 4 && file_size < scale) return {Kind::write, file_size, length, generator()};
  if (roll < 11) return {Kind::write, offset, length, generator()};
  if (roll < 14) return {Kind::resize, one};
  if (roll < 15) return {Kind::resize, 0};
  if (roll < 17) return {Kind::punch, offset, length};
  return {roll < 19 ? Kind::flush : Kind::sync};
}

std::weak_ptr<void> write_held(File& file, uint64_t offset, ByteView data) {
  constexpr size_t kHalf = kBatchPages * kPageSize;
  const auto memory = std::make_shared_for_overwrite<uint8_t[]>(2 * kHalf);
  const MutableBytes place(memory.get() + kHalf + kRoomBeforeHeldData, data.size());
  std::ranges::copy(data, place.begin());
  file.write(offset, place, {kBatchPages, memory.get(), memory.get() + kHalf, memory});
  return memory;
}

void Change::apply(File& file) const {
  switch (kind) {
    case Kind::write:
      if (seed % 2 == 0 && length <= kMiB) {
        write_held(file, offset, seeded_bytes(length, seed));
        return;
      }
      return file.write(offset, seeded_bytes(length, seed));
    case Kind::resize:
      return file.resize(offset);
    case Kind::punch:
      return file.punch(offset, length);
    case Kind::flush:
      return file.flush();
    case Kind::sync:
      return file.sync();
  }
}

void Change::apply(Bytes& model) const {
  if (kind == Kind::write) {
    model.resize(std::max<uint64_t>(model.size(), offset + length));
    std::ranges::copy(seeded_bytes(length, seed), &model[offset]);
  } else if (kind == Kind::resize) {
    model.resize(offset);
  } else if (kind == Kind::punch && offset < model.size()) {
    std::fill_n(&model[offset], std::min<uint64_t>(length, model.size() - offset), 0);
  }
}

std::ostream& operator<<(std::ostream& stream, const Change& change) {
  constexpr std::array kNames{"write", "resize", "punch", "flush", "sync"};
  return stream << kNames[static_cast<size_t>(change.kind)] << "(" << change.offset << ", " << change.length << ")";
}

Bytes read_all(File& file) {
  Bytes plain(file.size() + 1);
  plain.resize(file.read(0, plain));
  return plain;
}

Bytes stream_all(File& file, uint64_t offset, uint64_t length) {
  Bytes plain;
  file.stream(offset, length, [&](std::span<const ByteView> pieces) {
    for (const ByteView piece : pieces) plain.insert(plain.end(), piece.begin(), piece.end());
  });
  return plain;
}

std::unique_ptr<Contents> ContentsTest::start(const ContentsOptions& options) {
  return std::make_unique<Contents>(engine, keys, open_vault_directory(vault.path()), options);
}

std::unique_ptr<ContentsTest::Survivor> ContentsTest::start_after_crash(const ContentsOptions& options) {
  auto survivor = std::make_unique<Survivor>();
  std::filesystem::copy(vault.path(), survivor->vault.path(), std::filesystem::copy_options::recursive);
  survivor->contents = std::make_unique<Contents>(engine, keys, open_vault_directory(survivor->vault.path()), options);
  return survivor;
}

Bytes ContentsTest::store(ByteView plain) {
  SimulatedDisk disk;
  start_writer()->create(disk.open(), "file", new_identity())->write(0, plain);
  return disk.contents();
}

Bytes ContentsTest::read_stored(const Bytes& stored) {
  SimulatedDisk disk(stored);
  return read_all(*start_reader()->open(disk.open(), "file"));
}

void ContentsTest::crash(std::unique_ptr<Contents> writer) {
  const std::vector<std::string> names = marker_names();
  writer.reset();
  for (const std::string& name : names) write_file(markers / name, {});
}

std::vector<std::string> ContentsTest::marker_names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(markers)) names.push_back(entry.path().filename());
  return names;
}

void ContentsTest::remove_markers() {
  for (const std::string& name : marker_names()) std::filesystem::remove(markers / name);
}

}  // namespace gpucryptfs
