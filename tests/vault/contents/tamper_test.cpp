#include "common/digest.hpp"
#include "tests/vault/contents/fixture.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {
namespace {

class TamperTest : public ContentsTest {
 protected:
  bool shows_damage(const Bytes& changed) {
    try {
      read_stored(changed);
      return false;
    } catch (const Error& error) {
      return error.failure() == Failure::damage && error.error_number() == EIO;
    }
  }

  // A crashed writer that never touched `stored`.
  void leave_a_marker() {
    auto writer = start_writer();
    std::ignore = writer->begin_change();
    crash(std::move(writer));
  }

  static Bytes resized(Bytes bytes, size_t size) {
    bytes.resize(size);
    return bytes;
  }
  static Bytes with_page(Bytes bytes, size_t page, const Bytes& source, size_t source_page) {
    std::copy_n(&source[source_page * kPageSize], kPageSize, &bytes[page * kPageSize]);
    return bytes;
  }

  const Bytes plain = seeded_bytes(start_of_page(4), 1);
  const Bytes stored = store(plain);
  const Bytes zeros = Bytes(kPageSize);
};

TEST_F(TamperTest, EveryByteOfEveryPageIsChecked) {
  for (const Bytes& original : {store(bytes_of("x")), store(seeded_bytes(4000, 1))}) {
    for (size_t at = 0; at < original.size() / kPageSize * kPageSize; ++at) {
      Bytes changed = original;
      changed[at] ^= 1U << (at % 8);
      ASSERT_TRUE(shows_damage(changed)) << at;
    }
  }
}

TEST_F(TamperTest, EveryOtherLengthShows) {
  for (size_t size = 0; size < stored.size() + 2 * kPageSize; ++size) {
    ASSERT_EQ(shows_damage(resized(stored, size)), size != stored.size()) << size;
  }
}

TEST_F(TamperTest, MovedForeignAndZeroedPagesShow) {
  const Bytes same_file = store(plain);
  EXPECT_TRUE(shows_damage(with_page(with_page(stored, 1, stored, 2), 2, stored, 1)));
  for (size_t page = 0; page < 4; ++page) {
    EXPECT_TRUE(shows_damage(with_page(stored, page, same_file, page))) << page;
    EXPECT_TRUE(shows_damage(with_page(stored, page, zeros, 0))) << page;
  }
}

TEST_F(TamperTest, AForgedHeaderNeverReachesThePrivateKey) {
  Bytes changed = stored;
  changed[100] ^= 1U;
  EXPECT_TRUE(shows_damage(changed));
  EXPECT_EQ(keys.unwrap_count, 0U);

  SimulatedDisk forged(changed);
  SimulatedDisk genuine(stored);
  start_reader()->unwrap_ahead(2, [&](size_t index) { return (index == 0 ? forged : genuine).open(); });
  EXPECT_EQ(keys.unwrap_count, 1U);
}

TEST_F(TamperTest, ARecordedSizePastTheLargestIsDamage) {
  Bytes place(stored.begin(), stored.begin() + static_cast<ptrdiff_t>(header_size(keys)));
  Header header = decode_header(place, keys, "file");
  header.state.size = Layout::kMaxPlainSize + 1;
  encode_header(header, keys, place);
  EXPECT_EQ(error_from([&] { decode_header(place, keys, "file"); }).failure(), Failure::damage);
}

// Each version is closed cleanly, or synced before a crash. Any page of an older one is put among the newest's.
TEST_F(TamperTest, AnOlderPageAmongNewerOnesNeverGivesOtherBytes) {
  std::mt19937_64 generator(1);
  int refused = 0;
  for (int round = 0; round < 30; ++round) {
    remove_markers();
    Bytes model = plain;
    SimulatedDisk disk(stored);
    std::vector<std::pair<Bytes, Bytes>> versions{{stored, plain}};
    for (int step = 0; step < 6; ++step) {
      if (generator() % 8 == 0) keys.start_epoch();
      auto writer = start_writer();
      auto file = writer->open(disk.open(), "file");
      for (int i = 0; i < 2; ++i) {
        const Change change = Change::random(generator, layout, model.size(), 24 * kKiB);
        change.apply(*file);
        change.apply(model);
      }
      file->sync();
      file.reset();
      if (step == 5 && round % 2 == 0) crash(std::move(writer));
      versions.emplace_back(disk.contents(), model);
    }
    const Bytes& newest = versions.back().first;
    for (const auto& [older, older_plain] : versions) {
      for (size_t page = 0; page < std::min(older.size(), newest.size()) / kPageSize; ++page) {
        const auto found = unless_damaged([&] { return read_stored(with_page(newest, page, older, page)); });
        refused += found ? 0 : 1;
        // An old header with only its own pages is wholly an older version, and after a crash it admits what was added.
        const auto is_version = [&](const auto& version) { return found == version.second; };
        ASSERT_TRUE(!found || found == model ||
                    (page == 0 && (round % 2 == 0 || std::ranges::any_of(versions, is_version))))
            << round << " " << page;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(TamperTest, AFileThatHasHadHolesHidesNoZeroedPageAndShowsNothingInAHole) {
  SimulatedDisk disk(stored);
  start_writer()->open(disk.open(), "file")->punch(start_of_page(1), kPageDataSize);
  Bytes punched = plain;
  std::fill_n(&punched[start_of_page(1)], kPageDataSize, 0);
  EXPECT_TRUE(shows_damage(with_page(disk.contents(), 2, zeros, 0)));
  EXPECT_TRUE(read_stored(with_page(disk.contents(), 1, stored, 1)) == punched);
}

TEST_F(TamperTest, DamageStaysInItsPageAndCanBeOverwrittenOrCutOff) {
  SimulatedDisk disk(with_page(stored, 2, stored, 1));
  const auto writer = start_writer();
  const auto file = writer->open(disk.open(), "file");
  const uint64_t bad = start_of_page(2);
  EXPECT_TRUE(stream_all(*file, bad + kPageDataSize, kGiB) == Bytes(plain.begin() + bad + kPageDataSize, plain.end()));
  uint64_t delivered = 0;
  const Error error = error_from(
      [&] { file->stream(0, kGiB, [&](std::span<const ByteView> pieces) { delivered += pieces[0].size(); }); });
  EXPECT_EQ(delivered, bad);
  EXPECT_NE(std::string(error.what()).find("bytes 7664 to 11727"), std::string::npos) << error.what();

  EXPECT_EQ(error_from([&] { file->write(bad + 1, bytes_of("x")); }).failure(), Failure::damage);
  EXPECT_EQ(error_from([&] { file->resize(bad + 1); }).failure(), Failure::damage);
  file->write(bad, ByteView(plain).subspan(bad, kPageDataSize));
  file->sync();
  EXPECT_TRUE(read_all(*file) == plain);
  EXPECT_EQ(writer->leftover_marker_count(), 0U);
}

TEST_F(TamperTest, AFileWithHolesThatIsCutWhileOpenGivesNoZeros) {
  SimulatedDisk disk(stored);
  const auto writer = start_writer();
  const auto file = writer->open(disk.open(), "file");
  file->punch(0, 5000);
  file->flush();
  disk.open()->set_size(StoredOffset(2 * kPageSize));
  EXPECT_EQ(error_from([&] { read_all(*file); }).failure(), Failure::damage);
  EXPECT_EQ(error_from([&] { stream_all(*file, 0, kGiB); }).failure(), Failure::damage);
}

TEST_F(TamperTest, AStrictWriterLeavesAnInterruptedFileAsItIs) {
  SimulatedDisk crashed;
  auto writer = start_writer();
  writer->create(crashed.open(), "file", new_identity())->write(0, plain);
  crash(std::move(writer));
  const Bytes image = with_page(crashed.contents(), 1, zeros, 0);
  SimulatedDisk disk(image);
  const auto append = [&] {
    start({.writable = true, .strict = true})->open(disk.open(), "file")->write(plain.size(), bytes_of("more"));
  };
  EXPECT_EQ(error_from(append).failure(), Failure::damage);
  EXPECT_TRUE(disk.contents() == image);
}

TEST_F(TamperTest, ADamagedFileCanBeReplaced) {
  SimulatedDisk disk(resized(stored, 5000));
  start_writer()->create(disk.open(), "file", new_identity())->write(0, bytes_of("new"));
  EXPECT_EQ(text_of(read_stored(disk.contents())), "new");
}

TEST_F(TamperTest, AnotherFilesMarkerChangesNoByteOfAFile) {
  leave_a_marker();
  for (const size_t size : {stored.size() - 1, stored.size() + 1, 6 * kPageSize + 5})
    EXPECT_TRUE(read_stored(resized(stored, size)) == plain) << size;
  for (const size_t size : {size_t{0}, kPageSize, 4 * kPageSize - 1})
    EXPECT_TRUE(shows_damage(resized(stored, size))) << size;
  for (size_t page = 0; page < 4; ++page) EXPECT_TRUE(shows_damage(with_page(stored, page, zeros, 0))) << page;
  EXPECT_TRUE(shows_damage(with_page(stored, 1, stored, 2)));
}

TEST_F(TamperTest, AFilesOwnMarkerExcusesOnlyTheLossOfBytesThatWereNotSynced) {
  SimulatedDisk disk;
  auto writer = start_writer();
  auto file = writer->create(disk.open(), "file", new_identity());
  const uint64_t synced = start_of_page(2) + 10;
  file->write(0, ByteView(plain).first(synced));
  file->sync();
  file->write(synced, ByteView(plain).subspan(synced));
  file.reset();
  crash(std::move(writer));
  const Bytes image = disk.contents();
  for (size_t page = 0; page < 3; ++page) {
    EXPECT_TRUE(shows_damage(with_page(image, page, zeros, 0))) << page;
    EXPECT_TRUE(shows_damage(resized(image, page * kPageSize + 1))) << page;
  }
  EXPECT_TRUE(read_stored(with_page(image, 3, zeros, 0)) == resized(plain, start_of_page(3)));
  EXPECT_TRUE(read_stored(resized(image, 3 * kPageSize)) == resized(plain, start_of_page(3)));
}

TEST_F(TamperTest, ForgedMarkersTheWritersOwnAndStrictnessExcuseNothing) {
  SimulatedDisk disk(resized(stored, stored.size() + 1));
  const auto refuses = [&](Contents& contents) {
    return error_from([&] { contents.open(disk.open(), "file"); }).failure() == Failure::damage;
  };
  {
    const auto writer = start_writer();
    const auto change = writer->begin_change();
    EXPECT_TRUE(refuses(*writer));
  }
  leave_a_marker();
  EXPECT_TRUE(refuses(*start({.strict = true})));

  const std::string name = marker_names().at(0);
  for (size_t digit = 0; digit < name.size(); ++digit) {
    remove_markers();
    std::string forged = name;
    forged[digit] = forged[digit] == '0' ? '1' : '0';
    write_file(markers / forged, {});
    EXPECT_TRUE(refuses(*start_reader())) << forged;
  }
}

}  // namespace
}  // namespace gpucryptfs
