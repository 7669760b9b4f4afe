#include "vault/format/page_map.hpp"

#include <gtest/gtest.h>

#include <random>

#include "vault/format/map_codec.hpp"

namespace gpucryptfs {
namespace {

std::vector<Stamp> stamps_in(const PageMap& map) {
  std::vector<Stamp> stamps;
  map.visit(kAllPages, [&](const StampedPages& run) {
    EXPECT_TRUE(stamps.empty() || stamps.back() != run.stamp);
    stamps.resize(run.pages.end.value(), run.stamp);
  });
  return stamps;
}

TEST(PageMap, AgreesWithAStampForEachPageAndOutlastsItsFrames) {
  std::mt19937_64 generator(1);
  const std::array stamps{Stamp::hole(), Stamp::format_1(), Stamp(0, 1), Stamp(UINT16_MAX, Stamp::kVersionLimit - 1)};
  const Stamp counter = stamps[2];
  PageMap map;
  PageMap replayed;
  std::vector<Stamp> model;
  for (int step = 0; step < 20000; ++step) {
    const uint64_t first = generator() % (model.size() + 1);
    const uint64_t end = std::min<uint64_t>(first + 1 + generator() % (step % 1000 == 0 ? 2000 : 3), 3000);
    const PageRange pages{PageNumber(first), PageNumber(end)};
    if (step % 5000 == 4999) {
      map.cut(pages.first);
      model.resize(first);
    } else {
      const Stamp stamp = stamps[generator() % stamps.size()];
      map.set(pages, stamp);
      model.resize(std::max(model.size(), end));
      std::fill(model.begin() + first, model.begin() + end, stamp);
    }
    const PageRange changed{std::min(pages.first, replayed.end()), std::min(pages.end, replayed.end())};
    const std::array ranges{changed, PageRange{replayed.end(), kNoPage}};
    ASSERT_EQ(apply_frame(encode_frame(map, counter, ranges), replayed), counter.version()) << step;
    if (step % 100 != 0) continue;
    ASSERT_EQ(stamps_in(map), model) << step;
    std::vector<Stamp> covered = stamps_in(replayed);
    ASSERT_TRUE(covered.empty() || covered.back() != counter);
    covered.resize(model.size(), counter);
    ASSERT_EQ(covered, model) << step;
    ASSERT_GE(map.run_count(), map.runs_in(kAllPages).size());
    ASSERT_LE(map.run_count(), map.runs_in(kAllPages).size() + 64);
  }
  EXPECT_GT(map.run_count(), 0U);
}

TEST(PageMap, AHeadersStateHasOnlyOneSpelling) {
  const RecordedState state{PlainOffset(300), 1, {}, Stamp(9, 200), {{{kFirstPage, PageNumber(1)}, Stamp(9, 3)}}};
  const StoredState stored = encode_state(state).value();
  EXPECT_EQ(stored, (StoredState{0xac, 2, 1, 1, 0xc8, 1, 1, 2, 3}));
  EXPECT_EQ(decode_state(stored, 9).value().runs.at(0).stamp, Stamp(9, 3));
  EXPECT_FALSE(decode_state({0xac, 2, 0x81, 0, 0, 1}, 9));
  EXPECT_FALSE(decode_state({0xac, 2, 1, 0, 1, 1}, 9));
  EXPECT_FALSE(decode_state({1, 2, 0, 1}, 9));
}

}  // namespace
}  // namespace gpucryptfs
