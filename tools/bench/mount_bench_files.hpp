// Files of known bytes, for the benchmarks that mount. Reading throws if it finds others.
#pragma once

#include <filesystem>
#include <functional>

#include "common/descriptor.hpp"

namespace gpucryptfs {

inline constexpr size_t kLargeCall = 1 * kMiB;
inline constexpr size_t kSmallCall = 4 * kKiB;

// Random bytes that cost nothing to produce while the clock runs. Each MiB is a window into one buffer, a little
// further on than the last, so a block in the wrong place shows. The range lies within one MiB.
ByteView expected_bytes(uint64_t offset, size_t length);

// The part of the expected bytes that one file holds.
struct FileSpec {
  std::filesystem::path path;
  uint64_t first = 0;
  uint64_t size = 0;
};

enum class Sync : uint8_t { no, yes };
// Comparing all of a large block would take a good part of the time that is to be measured.
enum class Compare : uint8_t { all, a_line_a_page };

Descriptor open_file(const FileSpec& spec, int flags);
void check_data(bool is_right);
void read_block(const Descriptor& file, const FileSpec& spec, uint64_t offset, MutableBytes block,
                Compare compare = Compare::all);
// Both return the file's size.
uint64_t write_file(const FileSpec& spec, size_t call_size, Sync sync = Sync::no);
uint64_t read_file(const FileSpec& spec, Compare compare = Compare::all);

// The offset of a 4 KiB block. No block repeats until all have been used.
uint64_t scattered_offset(uint64_t index, uint64_t file_size);
// Runs `work` on so many threads at once, and adds up the results.
uint64_t as_team(size_t size, const std::function<uint64_t(size_t member)>& work);
void remove_entries(const std::filesystem::path& directory);

}  // namespace gpucryptfs
