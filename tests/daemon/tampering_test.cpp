// Changes to stored files, as a mount shows them.
#include <map>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kFileSize = 40'000;

using Tampering = void (*)(Bytes& stored, const Bytes& other_file);

const std::map<std::string, Tampering> kTamperings{
    {"bit in header", [](Bytes& stored, const Bytes&) { stored[40] ^= 1; }},
    {"bit in page", [](Bytes& stored, const Bytes&) { stored[3 * kPage + 100] ^= 1; }},
    {"pages swapped",
     [](Bytes& stored, const Bytes&) { std::swap_ranges(&stored[kPage], &stored[2 * kPage], &stored[2 * kPage]); }},
    {"foreign page", [](Bytes& stored, const Bytes& other) { std::copy_n(&other[kPage], kPage, &stored[kPage]); }},
    {"zeroed page", [](Bytes& stored, const Bytes&) { std::fill_n(&stored[2 * kPage], kPage, 0); }},
    {"cut at page edge", [](Bytes& stored, const Bytes&) { stored.resize(4 * kPage); }},
    {"cut to nothing", [](Bytes& stored, const Bytes&) { stored.clear(); }},
    {"zero added", [](Bytes& stored, const Bytes&) { stored.push_back(0); }},
    {"page of zeros added", [](Bytes& stored, const Bytes&) { stored.resize(stored.size() + kPage); }},
};

TEST_P(MountTest, TamperingGivesAnIoErrorAndSparesOtherFiles) {
  const Bytes contents = seeded_bytes(kFileSize, 1);
  write_file(plain_ / "spared", contents);
  const Path spared = stored_path_of(plain_ / "spared");
  std::map<std::string, Path> stored_paths;
  for (const auto& [name, tamper] : kTamperings) {
    write_file(plain_ / name, contents);
    stored_paths[name] = stored_path_of(plain_ / name);
  }
  unmount();
  for (const auto& [name, tamper] : kTamperings) {
    Bytes stored = read_file(stored_paths[name]);
    tamper(stored, read_file(spared));
    write_file(stored_paths[name], stored);
  }

  for (const Words& options : {Words{}, Words{"-o", "direct_io"}}) {
    const auto daemon = mount_in_foreground(options);
    for (const auto& entry : kTamperings) {
      SCOPED_TRACE(entry.first);
      EXPECT_EQ(error_from([&] { read_file(plain_ / entry.first); }).error_number(), EIO);
      EXPECT_NE(daemon->errors().text().find(entry.first), std::string::npos) << "it is not logged";
    }
    EXPECT_TRUE(read_file(plain_ / "spared") == contents);
    EXPECT_TRUE(std::ranges::equal(read_at(open_file(plain_ / "bit in page", O_RDONLY), 30'000, 5000),
                                   ByteView(contents).subspan(30'000, 5000)));
    unmount();
  }

  mount();
  write_file(plain_ / "bit in header", bytes_of("replaced"));
  EXPECT_EQ(read_text(plain_ / "bit in header"), "replaced");
  EXPECT_TRUE(std::filesystem::remove(plain_ / "cut to nothing"));
}

}  // namespace
}  // namespace gpucryptfs
