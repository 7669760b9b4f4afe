// File contents with no vault around them.
#pragma once

#include <random>

#include "common/random.hpp"
#include "tests/support/temporary_directory.hpp"
#include "tests/support/test_data.hpp"
#include "tests/vault/contents/simulated_disk.hpp"
#include "vault/contents/contents.hpp"
#include "vault/format/layout.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// Stores secrets as they are, at the length of an RSA-3072 wrap. Wrapping has tests of its own.
class BareKeySet final : public KeySet {
 public:
  [[nodiscard]] uint32_t id() const override { return 0; }
  // The cipher that $GPUCRYPTFS_TEST_CIPHER names, else GCM.
  [[nodiscard]] PageMode page_mode() const override;
  [[nodiscard]] size_t wrapped_size() const override { return 384; }
  [[nodiscard]] bool trusts_format_1() const override { return false; }
  [[nodiscard]] std::shared_ptr<const Epochs> epochs() const override { return epochs_; }
  [[nodiscard]] bool is_retired(uint32_t /*generation*/) const override { return false; }
  [[nodiscard]] uint32_t newest_generation() const override { return 1; }
  [[nodiscard]] std::optional<Key256> header_key(uint32_t generation) const override;
  FreshSecret take_fresh_secret() override;
  Key256 unwrap(const WrappedSecret& wrapped) override;
  void unwrap_ahead(std::span<const WrappedSecret> wrapped) override { unwrap_count += wrapped.size(); }

  std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> wrapped) override {
    return {wrapped.begin(), wrapped.end()};
  }

  // As a change of password does.
  void start_epoch();

  std::atomic<size_t> unwrap_count = 0;

 private:
  Key256 key_{seeded_bytes(32, 1)};
  std::shared_ptr<const Epochs> epochs_ =
      std::make_shared<const Epochs>(1, std::make_shared<const Epoch>(Epoch{kFirstEpoch, key_, key_}));
};

// One change to a file, and the same change to a plain model of it.
struct Change {
  enum class Kind { write, resize, punch, flush, sync };

  // Favours appends and the edges of pages. The file stays near `scale` bytes.
  static Change random(std::mt19937_64& generator, const Layout& layout, uint64_t file_size, uint64_t scale);

  void apply(File& file) const;
  void apply(Bytes& model) const;

  Kind kind = Kind::write;
  uint64_t offset = 0;  // The new size, for a resize.
  uint64_t length = 0;
  uint64_t seed = 0;
};

std::ostream& operator<<(std::ostream& stream, const Change& change);

// Writes as a mount does, from a buffer that goes with the data. Returns that buffer.
std::weak_ptr<void> write_held(File& file, uint64_t offset, ByteView data);
Bytes read_all(File& file);
Bytes stream_all(File& file, uint64_t offset, uint64_t length);

inline FileIdentity new_identity() { return {kernel_random<FileId>()}; }

class ContentsTest : public testing::Test {
 protected:
  ContentsTest() { std::filesystem::create_directory(markers); }
  // Each stands for a process of its own.
  std::unique_ptr<Contents> start(const ContentsOptions& options);
  std::unique_ptr<Contents> start_writer() { return start({.writable = true}); }
  std::unique_ptr<Contents> start_reader() { return start({}); }

  // The same in a copy of the vault, where every marker is a leftover one, as it would be after a power cut now.
  struct Survivor {
    TemporaryDirectory vault;
    std::unique_ptr<Contents> contents;
  };
  std::unique_ptr<Survivor> start_after_crash(const ContentsOptions& options = {});

  // The stored form of a cleanly closed file.
  Bytes store(ByteView plain);
  // Through a new reader.
  Bytes read_stored(const Bytes& stored);
  // Ends `writer` as a crash would: its marker stays.
  void crash(std::unique_ptr<Contents> writer);

  [[nodiscard]] std::vector<std::string> marker_names() const;
  void remove_markers();
  // The plain offset, as File takes it.
  [[nodiscard]] uint64_t start_of_page(uint64_t page) const { return layout.plain_start(PageNumber(page)).value(); }

  Engine engine{{.choice = EngineChoice::cpu}};
  BareKeySet keys;
  const Layout layout{464};
  TemporaryDirectory vault;
  const std::filesystem::path markers = vault / kMarkersDirectory;
};

}  // namespace gpucryptfs
