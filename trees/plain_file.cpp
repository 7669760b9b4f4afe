#include "trees/plain_file.hpp"

namespace gpucryptfs {

void PlainFile::read(uint64_t offset, size_t length, const PieceSink& sink) {
  Bytes data;
  data.reserve(length);
  stream(offset, length, [&](std::span<const ByteView> pieces) {
    for (const ByteView piece : pieces) data.insert(data.end(), piece.begin(), piece.end());
  });
  sink(std::array{ByteView(data)});
}

uint64_t read_around_holes(PlainFile& file, const std::function<uint64_t(uint64_t begin, uint64_t end)>& read) {
  const uint64_t size = file.size();
  uint64_t offset = 0;
  while (const std::optional<uint64_t> data = file.next_data(offset)) {
    const uint64_t hole = std::max(file.next_hole(*data).value_or(UINT64_MAX), *data + 1);
    offset = read(*data, hole);
    if (offset < hole || offset >= size) return offset;
  }
  return size;
}

}  // namespace gpucryptfs
