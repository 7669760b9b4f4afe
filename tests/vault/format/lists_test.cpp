#include "vault/lists/lists.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <set>

#include "common/text.hpp"
#include "tests/support/temporary_directory.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

// Generations 1 to `newest`, which can wrap nothing.
class ListKeys final : public KeySet {
 public:
  explicit ListKeys(uint32_t newest, std::set<uint32_t> retired = {}) : newest_(newest), retired_(std::move(retired)) {}

  [[nodiscard]] uint32_t id() const override { return 0; }
  [[nodiscard]] PageMode page_mode() const override { return PageMode::aes_256_gcm; }
  [[nodiscard]] size_t wrapped_size() const override { return 0; }
  [[nodiscard]] bool trusts_format_1() const override { return false; }
  [[nodiscard]] std::shared_ptr<const Epochs> epochs() const override {
    const Epoch first{kFirstEpoch, Key256(seeded_bytes(32, 1000)), Key256(seeded_bytes(32, 1001))};
    return std::make_shared<const Epochs>(1, std::make_shared<const Epoch>(first));
  }
  [[nodiscard]] uint32_t newest_generation() const override { return newest_; }
  [[nodiscard]] std::optional<Key256> header_key(uint32_t generation) const override {
    if (generation == 0 || generation > newest_) return std::nullopt;
    return Key256(seeded_bytes(32, generation));
  }
  [[nodiscard]] bool is_retired(uint32_t generation) const override { return retired_.contains(generation); }
  FreshSecret take_fresh_secret() override { throw std::logic_error("not for lists"); }
  Key256 unwrap(const WrappedSecret& /*wrapped*/) override { throw std::logic_error("not for lists"); }
  std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> /*wrapped*/) override { return {}; }
  void unwrap_ahead(std::span<const WrappedSecret> /*wrapped*/) override {}

 private:
  uint32_t newest_;
  std::set<uint32_t> retired_;
};

class ListsTest : public testing::Test {
 protected:
  using Kinds = std::vector<Finding::Kind>;

  // As a new process would.
  [[nodiscard]] Lists open_lists(const KeySet& with) const {
    return {Descriptor(open(vault.path().c_str(), O_PATH | O_CLOEXEC)), with};
  }
  [[nodiscard]] Lists open_lists() const { return open_lists(keys); }

  static std::vector<ListRecord> some_records(size_t count, uint64_t seed) {
    const Bytes bytes = seeded_bytes(count * sizeof(ListRecord), seed);
    std::vector<ListRecord> records(count);
    for (size_t i = 0; i < count; ++i)
      std::copy_n(&bytes[i * sizeof(ListRecord)], sizeof(ListRecord), records[i].begin());
    return records;
  }
  static size_t count_listed(const Lists& lists, const std::vector<ListRecord>& records) {
    return std::ranges::count_if(records, [&](const ListRecord& record) { return lists.has(record); });
  }

  [[nodiscard]] std::vector<std::filesystem::path> files() const {
    std::vector<std::filesystem::path> found(std::filesystem::directory_iterator(vault / "lists"), {});
    std::ranges::sort(found);
    return found;
  }
  static void spoil(const std::filesystem::path& file, size_t page) {
    Bytes bytes = read_file(file);
    bytes.at(page * kPageSize + 5) ^= 1U;
    write_file(file, bytes);
  }
  [[nodiscard]] Kinds check(bool repair) const {
    Kinds kinds;
    for (const Finding& finding : open_lists().check(repair)) kinds.push_back(finding.kind);
    return kinds;
  }

  TemporaryDirectory vault;
  ListKeys keys{1};
  const std::vector<ListRecord> records = some_records(1000, 1);
};

TEST_F(ListsTest, HasWhatWasAddedAndNothingElse) {
  const Lists reader = open_lists();
  open_lists().add({});
  EXPECT_FALSE(reader.has(records[0]));
  EXPECT_TRUE(std::filesystem::is_empty(vault.path()));

  for (const size_t count : {1, 169, 170, 255, 3000}) {
    open_lists().add(some_records(count, count));
    EXPECT_EQ(count_listed(reader, some_records(count, count)), count);
  }
  EXPECT_EQ(count_listed(reader, some_records(100, 2)), 0);
  EXPECT_EQ(files().size(), 10);
  open_lists().add(some_records(3000, 3000));
  EXPECT_EQ(files().size(), 10);
  EXPECT_EQ(check(false), Kinds());
}

TEST_F(ListsTest, StoresTheBytesThatTheFormatGives) {
  const Lists lists = open_lists();
  const ListRecord record = lists.record_of(Listed::place, {bytes_of("sub"), bytes_of("ject")});
  const Digest whole =
      hmac_sha256(derive_key(keys.first_epoch()->name_key, "gpucryptfs 2 listed"), {bytes_of("\2subject")});
  EXPECT_EQ(to_hex(record), to_hex(whole).substr(0, 32));
  lists.add({record, record});

  const std::string name = files().at(0).stem();
  EXPECT_TRUE(name.starts_with("01"));
  EXPECT_EQ(files(), (std::vector{vault / ("lists/" + name + ".1"), vault / ("lists/" + name + ".2")}));
  Bytes page(record.begin(), record.end());
  page.resize(4064);
  const Bytes fields = from_hex(name + "0000000000000001" + "0000000000000000").value();
  const Digest mac = hmac_sha256(derive_key(keys.header_key(1).value(), "gpucryptfs 2 list"), {fields, page});
  page.insert(page.end(), mac.begin(), mac.end());
  EXPECT_EQ(read_file(files()[0]), page);
  EXPECT_EQ(read_file(files()[1]), page);
}

TEST_F(ListsTest, TakesMorePagesIfOneWouldOverflow) {
  std::vector<ListRecord> crowded = some_records(600, 3);
  for (ListRecord& record : crowded) record[0] &= 0x0fU;
  open_lists().add(crowded);
  EXPECT_EQ(count_listed(open_lists(), crowded), crowded.size());
}

TEST_F(ListsTest, APageCountsOnlyWhereItWasWritten) {
  open_lists().add(records);
  const std::filesystem::path file = files()[0];
  std::filesystem::remove(files()[1]);
  const Bytes sound = read_file(file);

  Bytes moved = sound;
  std::ranges::rotate(moved, moved.begin() + kPageSize);
  for (const Bytes& changed : {moved, Bytes(sound.begin(), sound.end() - kPageSize), Bytes(sound.size()), Bytes()}) {
    write_file(file, changed);
    EXPECT_EQ(count_listed(open_lists(), records), 0);
  }
  // Under a newer generation's name.
  write_file(vault / ("lists/02" + file.filename().native().substr(2)), sound);
  EXPECT_EQ(count_listed(open_lists(ListKeys(2)), records), 0);
}

TEST_F(ListsTest, AReaderSeesACopyThatWasStillArriving) {
  open_lists().add(records);
  std::filesystem::remove(files()[1]);
  const Bytes sound = read_file(files()[0]);
  std::filesystem::resize_file(files()[0], 2 * kPageSize);
  const Lists reader = open_lists();
  EXPECT_FALSE(reader.has(records[0]));
  write_file(files()[0], sound);
  EXPECT_TRUE(reader.has(records[0]));
}

TEST_F(ListsTest, EitherCopyServesAndRepairsTheOther) {
  using enum Finding::Kind;
  open_lists().add(records);
  const std::vector<std::filesystem::path> copies = files();
  const Bytes sound = read_file(copies[0]);
  const auto expect_repair = [&](const Kinds& found) {
    EXPECT_EQ(count_listed(open_lists(), records), records.size());
    EXPECT_EQ(check(false), found);
    EXPECT_EQ(check(true), Kinds(found.size(), repaired));
    EXPECT_EQ(files(), copies);
    for (const std::filesystem::path& copy : copies) EXPECT_TRUE(read_file(copy) == sound);
  };
  for (const std::filesystem::path& copy : copies) {
    std::filesystem::remove(copy);
    expect_repair({note});
    std::filesystem::remove(copy);
    ASSERT_EQ(mkfifo(copy.c_str(), 0600), 0);
    expect_repair({note});
    for (const size_t size : {size_t{0}, kPageSize, sound.size() + 1, kGiB}) {
      std::filesystem::resize_file(copy, size);
      expect_repair({damaged});
    }
  }
  spoil(copies[0], 1);
  spoil(copies[1], 2);
  expect_repair({damaged, damaged});
}

TEST_F(ListsTest, APageThatBothCopiesLoseCostsOnlyItsOwnRecords) {
  open_lists().add(records);
  for (const std::filesystem::path& copy : files()) spoil(copy, 0);
  const ListShape shape{{}, std::filesystem::file_size(files()[0]) / kPageSize};
  const size_t left =
      std::ranges::count_if(records, [&](const ListRecord& record) { return shape.page_of(record) > 0; });
  EXPECT_EQ(check(true), Kinds{Finding::Kind::damaged});
  EXPECT_EQ(count_listed(open_lists(), records), left);
  EXPECT_EQ(open_lists(ListKeys(2)).records_of_older_generations().size(), left);
}

TEST_F(ListsTest, RecordsOutlastTheirGenerationOnlyIfTheyAreCarriedOver) {
  const std::vector<ListRecord> late = some_records(10, 4);
  const ListKeys rotating(2);
  const ListKeys rotated(2, {1});
  open_lists().add(records);
  open_lists(rotating).add(open_lists(rotating).records_of_older_generations());
  open_lists().add(late);
  write_file(files()[0].native() + "-00000000.new", bytes_of("unfinished"));
  EXPECT_EQ(count_listed(open_lists(rotated), records), records.size());
  EXPECT_EQ(count_listed(open_lists(rotated), late), 0);

  EXPECT_TRUE(open_lists(rotated).check(false).empty());
  EXPECT_EQ(files().size(), 7);
  EXPECT_EQ(open_lists(rotated).check(true).size(), 5);
  // A process with older keys leaves the newer list alone.
  EXPECT_EQ(check(true), Kinds());
  EXPECT_EQ(files().size(), 2);
  EXPECT_EQ(count_listed(open_lists(rotated), records), records.size());
}

TEST_F(ListsTest, TheVaultsOwnerCanReadThemWhoeverWroteThem) {
  const uid_t owner = geteuid() == 0 ? 1234 : geteuid();
  ASSERT_EQ(chown(vault.path().c_str(), owner, -1), 0);
  ASSERT_EQ(chmod(vault.path().c_str(), 0750), 0);
  const mode_t usual = umask(077);
  open_lists().add(records);
  umask(usual);
  for (const auto& [path, mode] : {std::pair{vault / "lists", 0750}, {files()[0], 0644}}) {
    struct stat status{};
    ASSERT_EQ(stat(path.c_str(), &status), 0);
    EXPECT_EQ(status.st_mode & ALLPERMS, mode);
    EXPECT_EQ(status.st_uid, owner);
  }
}

}  // namespace
}  // namespace gpucryptfs
