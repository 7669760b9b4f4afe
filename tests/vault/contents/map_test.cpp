// Maps that are too large for a header, and files that several writers share.

#include <gtest/gtest.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "tests/support/test_data.hpp"
#include "tests/vault/contents/fixture.hpp"
#include "tests/vault/contents/simulated_disk.hpp"
#include "vault/contents/recorded_file.hpp"

namespace gpucryptfs {
namespace {

class MapTest : public ContentsTest {
 protected:
  // Overwrites a byte in every second page.
  void scatter(File& file, uint8_t byte) {
    for (uint64_t page = 1; page < kPages; page += 2)
      file.write(start_of_page(page), Bytes{model[start_of_page(page)] = byte});
  }

  [[nodiscard]] std::vector<std::filesystem::path> map_files() const {
    std::vector<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(vault / kMapsDirectory)) {
      if (entry.is_regular_file()) paths.push_back(entry.path());
    }
    return paths;
  }

  static constexpr uint64_t kPages = 40;
  Bytes model = seeded_bytes(start_of_page(kPages), 1);
  SimulatedDisk disk{store(model)};
};

TEST_F(MapTest, EachWriterAddsToOneMapFileInWhichOlderHeadersStillFindTheirMaps) {
  std::vector<std::pair<Bytes, Bytes>> versions;
  for (uint8_t round = 0; round < 4; ++round) {
    if (round == 2) keys.start_epoch();
    scatter(*start_writer()->open(disk.open(), "file"), round);
    versions.emplace_back(disk.contents(), model);
  }
  EXPECT_EQ(map_files().size(), 1U);
  for (const auto& [stored, plain] : versions) EXPECT_TRUE(read_stored(stored) == plain);

  // A copy that is changed apart leaves the other's frames alone.
  SimulatedDisk copy(versions[1].first);
  start_writer()->open(copy.open(), "copy")->write(0, bytes_of("apart"));
  EXPECT_EQ(map_files().size(), 2U);
  EXPECT_TRUE(read_stored(disk.contents()) == model);
  EXPECT_TRUE(text_of(read_stored(copy.contents())).starts_with("apart"));
}

TEST_F(MapTest, EmptyingACopyOrItsOriginalLeavesTheOtherItsMap) {
  for (const bool empties_copy : {true, false}) {
    SimulatedDisk original(store(model));
    const auto writer = start_writer();
    const auto file = writer->open(original.open(), "file");
    scatter(*file, 1);
    file->sync();
    SimulatedDisk copy(original.contents());
    const auto other = writer->open(copy.open(), "copy");
    (empties_copy ? other : file)->resize(0);
    writer->close();
    EXPECT_TRUE(read_stored((empties_copy ? original : copy).contents()) == model) << empties_copy;
  }
}

TEST_F(MapTest, ACopyWithAMapOfItsOwnRemovesOnlyThat) {
  SimulatedDisk copy(disk.contents());
  const auto writer = start_writer();
  for (SimulatedDisk* changed : {&copy, &disk, &copy}) scatter(*writer->open(changed->open(), "file"), 1);
  writer->open(copy.open(), "copy")->resize(0);
  writer->close();
  EXPECT_EQ(map_files().size(), 1U);
  EXPECT_TRUE(read_stored(disk.contents()) == model);
}

TEST_F(MapTest, ACopysSyncDoesNotRemoveAMapThatTheDiskStillNeeds) {
  SimulatedDisk copy(disk.contents());
  const auto writer = start_writer();
  const auto file = writer->create(disk.open(), "file", writer->open(copy.open(), "copy")->identity());
  file->write(0, model);
  file->flush();
  scatter(*file, 1);
  file->flush();
  file->resize(1);
  file->flush();
  writer->open(copy.open(), "copy")->resize(0);
  EXPECT_EQ(map_files().size(), 1U);
}

TEST_F(MapTest, OpeningReadsNoOldMapFile) {
  constexpr uint8_t kRounds = 12;
  scatter(*start_writer()->open(disk.open(), "file"), 0);
  const Descriptor watcher(inotify_init1(IN_NONBLOCK));
  ASSERT_GE(inotify_add_watch(watcher.get(), map_files().at(0).parent_path().c_str(), IN_ACCESS), 0);
  const auto files_read = [&] {
    std::set<std::string> names;
    alignas(inotify_event) std::array<char, 64 * kKiB> events{};
    const ssize_t size = read(watcher.get(), events.data(), events.size());
    for (ssize_t at = 0; at < size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(&events[at]);
      if (event->len > 0) names.insert(event->name);
      at += static_cast<ssize_t>(sizeof(inotify_event) + event->len);
    }
    return names.size();
  };
  for (uint8_t round = 1; round < kRounds; ++round) {
    // A log that goes on past the header's frame is replaced. Times tell nothing, as in a copy of the vault.
    for (const auto& path : map_files()) std::filesystem::resize_file(path, std::filesystem::file_size(path) + 1);
    scatter(*start_writer()->open(disk.open(), "file"), round);
    for (const auto& path : map_files()) std::filesystem::last_write_time(path, {});
    files_read();
    EXPECT_TRUE(read_stored(disk.contents()) == model);
    EXPECT_EQ(files_read(), 1U);
  }
  EXPECT_EQ(map_files().size(), kRounds);
}

TEST_F(MapTest, ASecondWriterKeepsWhatAWriterThatStillLooksLiveHasNotRecorded) {
  model.resize(model.size() - 100);
  for (const bool appends : {false, true}) {
    SimulatedDisk original(store(model));
    const auto first = start_writer();
    auto file = first->open(original.open(), "file");
    if (appends) {
      file->write(model.size(), Bytes{7});
      model.push_back(7);
    } else {
      scatter(*file, 1);
    }
    EXPECT_TRUE(read_all(*file) == model);
    // As if the first had been killed, and a child of it kept the marker open.
    SimulatedDisk left(original.contents());
    start_writer()->open(left.open(), "file")->write(0, Bytes{++model[0]});
    file.reset();
    first->close();
    EXPECT_TRUE(read_stored(left.contents()) == model) << appends;
  }
}

TEST_F(MapTest, ASecondWriterKeepsWhatALiveWriterHasFailedToRecord) {
  const auto first = start_writer();
  auto file = first->open(disk.open(), "file");
  write_file(vault / kMapsDirectory, {});
  scatter(*file, 1);
  EXPECT_THROW(file->sync(), Error);
  file.reset();
  std::filesystem::remove(vault / kMapsDirectory);
  start_writer()->open(disk.open(), "file")->write(model.size(), Bytes{7});
  model.push_back(7);
  first->close();
  remove_markers();
  EXPECT_TRUE(read_stored(disk.contents()) == model);
}

TEST_F(MapTest, ASecondWriterReadsLittleOfAFileThatALiveWriterHasClosed) {
  SimulatedDisk other(store(model));
  const auto first = start_writer();
  scatter(*first->open(disk.open(), "file"), 1);
  const auto busy = first->open(other.open(), "other");
  scatter(*busy, 1);
  const uint64_t before = disk.bytes_read();
  start_writer()->open(disk.open(), "file")->begin_writing();
  EXPECT_LE(disk.bytes_read() - before, 4 * kPageSize);
}

TEST_F(MapTest, EveryByteOfAMapFileIsCheckedAndALostOneCanBeRebuilt) {
  {
    const auto writer = start_writer();
    const auto file = writer->open(disk.open(), "file");
    scatter(*file, 1);
    file->punch(start_of_page(4), kPageDataSize);
    std::fill_n(&model[start_of_page(4)], kPageDataSize, 0);
  }
  const std::filesystem::path path = map_files().at(0);
  const Bytes log = read_file(path);
  for (size_t at = 0; at < log.size(); ++at) {
    Bytes changed = log;
    changed[at] ^= 1U << (at % 8);
    write_file(path, changed);
    ASSERT_EQ(error_from([&] { read_stored(disk.contents()); }).failure(), Failure::damage) << at;
  }
  std::filesystem::remove(path);
  const auto writer = start_writer();
  RecordedFile file(writer->context(), disk.open(), "file");
  ASSERT_TRUE(file.differs_from_pages());
  file.accept();
  file.end_change();
  writer->close();
  EXPECT_TRUE(read_stored(disk.contents()) == model);
}

TEST_F(MapTest, ALongLogIsReplacedAndTheCounterLeavesItsWindow) {
  const auto writer = start_writer();
  auto file = writer->open(disk.open(), "file");
  for (int round = 0; round < 500; ++round) {
    scatter(*file, static_cast<uint8_t>(round));
    file->flush();
  }
  for (uint64_t round = 0; round < Stamp::kWindowSize; ++round) {
    file->write(0, Bytes{model[0] = static_cast<uint8_t>(round)});
    ASSERT_EQ(file->read(0, MutableBytes(model).first(1)), 1U);  // So that the write leaves the buffer.
    if (round % 512 != 0) continue;
    SimulatedDisk image(disk.contents());
    disk.sync();
    ASSERT_TRUE(read_all(*start_after_crash()->contents->open(image.open(), "file")) == model) << round;
  }
  file.reset();
  writer->close();
  ASSERT_EQ(map_files().size(), 1U);
  EXPECT_LT(std::filesystem::file_size(map_files()[0]), 64 * kKiB);
  EXPECT_TRUE(read_stored(disk.contents()) == model);
}

TEST_F(MapTest, OneWriterAtATimeWhileReadersFollow) {
  const auto first = start_writer();
  const auto second = start_writer();
  const auto reader = start_reader();
  const auto watched = reader->open(disk.open(), "file");
  const auto waiting = second->open(disk.open(), "file");
  auto file = first->open(disk.open(), "file");
  file->punch(start_of_page(1), kPageDataSize);
  std::fill_n(&model[start_of_page(1)], kPageDataSize, 0);
  EXPECT_TRUE(read_all(*watched) == model);
  EXPECT_EQ(error_from([&] { waiting->begin_writing({}); }).error_number(), EBUSY);

  scatter(*file, 7);
  file->write(model.size(), bytes_of("more"));
  file.reset();
  waiting->write(model.size() + 4, bytes_of(" still"));
  waiting->flush();
  std::ranges::copy(bytes_of("more still"), std::back_inserter(model));
  EXPECT_TRUE(stream_all(*watched, 0, kGiB) == model);
  EXPECT_TRUE(read_all(*waiting) == model);
}

TEST_F(MapTest, PagesOfALaterEpochNeedItsSalt) {
  BareKeySet old_keys;
  keys.start_epoch();
  start_writer()->open(disk.open(), "file")->write(start_of_page(3), Bytes(kPageDataSize, 's'));
  Contents old_reader(engine, old_keys, open_vault_directory(vault.path()), {});
  const auto file = old_reader.open(disk.open(), "file");
  Bytes page(kPageDataSize);
  EXPECT_EQ(file->read(start_of_page(2), page), page.size());
  EXPECT_EQ(error_from([&] { file->read(start_of_page(3), page); }).failure(), Failure::damage);
}

}  // namespace
}  // namespace gpucryptfs
