// A regular file of a plain tree, open for reading.
#pragma once

#include <functional>
#include <optional>

#include "common/bytes.hpp"

namespace gpucryptfs {

// Receives plain data as consecutive pieces, which live until it returns. It must not call back into the file.
using PieceSink = std::function<void(std::span<const ByteView> pieces)>;

// Thread-safe. Reads end with the file, and damage throws a damage error.
class PlainFile {
 public:
  virtual ~PlainFile() = default;

  [[nodiscard]] virtual uint64_t size() const = 0;
  // For any length. Calls `sink` again and again, and gives it all that comes before the first damage.
  virtual void stream(uint64_t offset, uint64_t length, const PieceSink& sink) = 0;
  // For a few MiB at most. Calls `sink` once, unless it throws first. It may read ahead.
  virtual void read(uint64_t offset, size_t length, const PieceSink& sink);
  // The same with no read-ahead, for a caller that has its own.
  virtual void read_alone(uint64_t offset, size_t length, const PieceSink& sink) { read(offset, length, sink); }
  // As SEEK_DATA and SEEK_HOLE, with nothing in place of ENXIO.
  virtual std::optional<uint64_t> next_data(uint64_t offset) = 0;
  virtual std::optional<uint64_t> next_hole(uint64_t offset) = 0;

  // This differs once any of the bytes that the file had have been replaced, whatever became of its time.
  [[nodiscard]] virtual uint64_t edition() const { return 0; }
  // How many writes had been lost before this was opened, while the file was open elsewhere.
  [[nodiscard]] virtual uint64_t losses_before_opening() const { return 0; }
  // In all files of its tree, so that the count outlasts the closing of a file. Once it has grown, a copy of what was
  // written or read earlier may differ from the store.
  [[nodiscard]] virtual uint64_t failed_changes() const { return 0; }
};

// Calls `read` for each range between the file's holes. `read` returns where it stopped, which is before `end` only at
// the end of the file. Returns the size that the file turned out to have.
uint64_t read_around_holes(PlainFile& file, const std::function<uint64_t(uint64_t begin, uint64_t end)>& read);

}  // namespace gpucryptfs
