// What `enc` reads: a file, which many threads can read at once, or a stream.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "common/descriptor.hpp"
#include "tools/enc/base64.hpp"

namespace gpucryptfs::enc {

class Input {
 public:
  // "-" is standard input, from where it stands. Base64 is decoded, and is always a stream.
  Input(const std::string& path, bool base64);

  // For messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const struct stat& status() const { return status_; }
  // The bytes that are left of a file. Nothing for a stream.
  [[nodiscard]] std::optional<uint64_t> size() const { return size_; }
  // The same, or a guess for a file in base64.
  [[nodiscard]] std::optional<uint64_t> expected_size() const;

  // Returns less than was asked only at the end.
  size_t read(MutableBytes output);
  // Returns 0 at the end, and nothing if the stream has paused.
  std::optional<size_t> read_some(MutableBytes output);

  // For a file, counting from what is left. Thread-safe. Throws if the file has shrunk.
  void read_at(uint64_t offset, MutableBytes output) const;
  // Leaves a file at its end, for whoever shares the descriptor.
  void skip_rest();

 private:
  const std::string name_;
  Descriptor file_;
  struct stat status_{};
  std::optional<Base64Decoder> decoder_;
  uint64_t position_ = 0;
  std::optional<uint64_t> size_;
};

// Lets a pipe hold more, which spares both ends many wake-ups. Does nothing to other files.
void widen_pipe(int descriptor);

}  // namespace gpucryptfs::enc
