// Inspection, on a disk that has a bad sector.
#include "vault/contents/inspection.hpp"

#include "tests/vault/contents/fixture.hpp"

namespace gpucryptfs {
namespace {

using InspectionTest = ContentsTest;

TEST_F(InspectionTest, ABadSectorCostsOnlyItsOwnPage) {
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
  const Inspection inspection = inspect_file(start({.is_alone = true})->context(), disk.open(), "file",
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
