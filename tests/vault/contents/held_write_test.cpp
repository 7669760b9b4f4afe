// Large writes that arrive in one of the pipeline's buffers, and are encrypted where they lie.
#include <future>

#include "tests/vault/contents/fixture.hpp"

namespace gpucryptfs {
namespace {

using HeldWriteTest = ContentsTest;

TEST_F(HeldWriteTest, TheQueueKeepsTheBufferUntilItIsStoredAndLaterWritesGoOnTop) {
  SimulatedDisk disk;
  const auto writer = start_writer();
  auto file = writer->create(disk.open(), "file", new_identity());
  std::promise<void> go_on;
  disk.set_hook([waiting = go_on.get_future().share()](SimulatedDisk::Call call) {
    if (call == SimulatedDisk::Call::write) waiting.wait();
  });
  Bytes model = seeded_bytes(kMiB, 1);
  const std::weak_ptr<void> buffer = write_held(*file, 0, model);
  EXPECT_FALSE(buffer.expired());
  EXPECT_EQ(file->size(), kMiB);
  go_on.set_value();

  const ByteView patch = bytes_of("patch");
  file->write(10000, patch);
  std::ranges::copy(patch, &model[10000]);
  EXPECT_TRUE(read_all(*file) == model);
  EXPECT_TRUE(buffer.expired());
  file.reset();
  writer->close();
  EXPECT_TRUE(read_stored(disk.contents()) == model);
}

TEST_F(HeldWriteTest, AFailureInTheQueueIsReportedByTheNextCalls) {
  SimulatedDisk disk(store(bytes_of("synced")));
  const auto writer = start_writer();
  const auto file = writer->open(disk.open(), "file");
  std::promise<void> go_on;
  file->write(6, bytes_of("."));
  disk.set_hook([waiting = go_on.get_future().share()](SimulatedDisk::Call call) {
    if (call != SimulatedDisk::Call::write) return;
    waiting.wait();
    throw os_error("simulated", ENOSPC);
  });
  write_held(*file, 7, seeded_bytes(kMiB, 1));
  go_on.set_value();
  EXPECT_EQ(error_from([&] { file->flush(); }).error_number(), ENOSPC);
  disk.set_hook({});
  EXPECT_EQ(error_from([&] { file->sync(); }).error_number(), ENOSPC);
  EXPECT_EQ(text_of(read_all(*file)), "synced");
}

TEST_F(HeldWriteTest, AppendsOverwritesAndGapsOfEveryShapeReadBack) {
  const std::array<size_t, 8> lengths{kMiB, kMiB - 16, 16, 5000, 20000, 200 * kKiB, 256 * kKiB, 100 * kPageDataSize};
  for (const size_t buffer_memory : {0 * kMiB, 3 * kMiB, 64 * kMiB}) {
    std::mt19937_64 generator(buffer_memory);
    SimulatedDisk disk;
    const auto writer = start({.writable = true, .buffer_memory = buffer_memory});
    auto file = writer->create(disk.open(), "file", new_identity());
    Bytes model;
    uint64_t end = 0;
    for (int step = 0; step < 60; ++step) {
      const uint64_t anywhere = generator() % (model.size() + 10000);
      const std::array places{end, end, end, anywhere,
                              layout.plain_start(layout.page_of(PlainOffset(anywhere))).value()};
      const uint64_t offset = places.at(generator() % places.size());
      const Bytes data = seeded_bytes(lengths.at(generator() % lengths.size()), step);
      write_held(*file, offset, data);
      end = offset + data.size();
      model.resize(std::max<size_t>(model.size(), end));
      std::ranges::copy(data, &model[offset]);
      ASSERT_EQ(file->size(), model.size());
    }
    file.reset();
    writer->close();
    EXPECT_TRUE(read_stored(disk.contents()) == model);
    EXPECT_EQ(disk.unguarded_rewrites(), 0U);
  }
}

}  // namespace
}  // namespace gpucryptfs
