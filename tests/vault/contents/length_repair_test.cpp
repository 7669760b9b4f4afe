// Inspection and resealing, on a disk that loses power or has a bad sector.
#include "vault/contents/inspection.hpp"

#include "tests/vault/contents/fixture.hpp"

namespace gpucryptfs {
namespace {

class ResealTest : public ContentsTest {
 protected:
  // Many files are explained here, each with a line in the log.
  void SetUp() override { testing::internal::CaptureStderr(); }
  void TearDown() override { testing::internal::GetCapturedStderr(); }

  // What a power cut leaves of a file after a few changes. Its writer's marker stays.
  Bytes interrupted_file() {
    SimulatedDisk disk(store(seeded_bytes(generator() % 20000, 1)));
    auto writer = start_writer();
    auto file = writer->open(disk.open(), "file");
    for (int step = 0; step < 4; ++step) Change::random(generator, layout, file->size(), 24 * kKiB).apply(*file);
    file->write(file->size(), bytes_of("end"));
    file->flush();
    Bytes image = disk.after_power_cut(at_random);
    file.reset();
    crash(std::move(writer));
    return image;
  }

  std::mt19937_64 generator{1};
  const SimulatedDisk::Chooser at_random = [this](size_t count) { return generator() % count; };
};

TEST_F(ResealTest, AFileReadsTheSameAtEveryPowerCutAndThenWithNoMarker) {
  int explained = 0;
  for (int round = 0; round < 50; ++round) {
    SimulatedDisk disk(interrupted_file());
    const Bytes expected = read_stored(disk.contents());
    const auto repairer = start_writer();
    const Inspection inspection = inspect_file(repairer->context(), disk.open(), "file", [](uint64_t, ByteView) {});
    ASSERT_TRUE(inspection.flaws.empty()) << round;
    explained += inspection.needs_marker() ? 1 : 0;

    std::vector<Bytes> images;
    disk.set_hook([&](SimulatedDisk::Call call) {
      if (call != SimulatedDisk::Call::read) images.push_back(disk.after_power_cut(at_random));
    });
    if (inspection.needs_marker() || inspection.has_stale_end) {
      repair_file_length(repairer->context(), disk.open(), "file", inspection);
    }
    disk.set_hook({});
    EXPECT_EQ(disk.unguarded_rewrites(), 0U) << round;
    for (const Bytes& image : images) ASSERT_TRUE(read_stored(image) == expected) << round;

    repairer->close();
    remove_markers();
    SimulatedDisk repaired(disk.after_power_cut(at_random));
    const auto writer = start_writer();
    const auto file = writer->open(repaired.open(), "file");
    ASSERT_TRUE(read_all(*file) == expected) << round;
    Bytes grown = expected;
    grown.resize(expected.size() + 9000);
    file->resize(grown.size());
    ASSERT_TRUE(read_all(*file) == grown) << round;
  }
  EXPECT_GT(explained, 20);
}

TEST_F(ResealTest, ABadSectorCostsOnlyItsOwnPage) {
  Bytes plain = seeded_bytes(start_of_page(4), 1);
  SimulatedDisk disk(store(plain));
  // The header, all pages at once, then each by itself, and the bad one a second time.
  int reads = 0;
  disk.set_hook([&](SimulatedDisk::Call call) {
    if (call != SimulatedDisk::Call::read) return;
    ++reads;
    if (reads == 2 || reads == 5 || reads == 6) throw os_error("simulated", EIO);
  });
  Bytes found(plain.size());
  const Inspection inspection = inspect_file(start_writer()->context(), disk.open(), "file",
                                             [&](uint64_t at, ByteView data) { std::ranges::copy(data, &found[at]); });
  ASSERT_EQ(inspection.flaws.size(), 1U);
  EXPECT_EQ(inspection.flaws[0].kind, Flaw::Kind::unreadable_pages);
  EXPECT_EQ(inspection.flaws[0].bytes.begin, start_of_page(2));
  EXPECT_EQ(inspection.flaws[0].bytes.end, start_of_page(3));
  std::fill_n(&plain[start_of_page(2)], kPageDataSize, 0);
  EXPECT_TRUE(found == plain);
}

}  // namespace
}  // namespace gpucryptfs
