// What `enc` writes. A file appears whole or not at all; standard output, devices and pipes are written in place.
#pragma once

#include "common/mutex.hpp"
#include "common/output_file.hpp"
#include "tools/enc/input.hpp"
#include "tools/enc/settings.hpp"

namespace gpucryptfs::enc {

class Output {
 public:
  // "-" is standard output. Symbolic links are followed. Refuses to be the input.
  Output(const std::string& path, Encoding encoding, Readers readers, const Input& input);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() { unmap(); }

  [[nodiscard]] bool is_terminal() const;

  // Says how many bytes will come. Returns true if many threads may then write at once, in any order.
  bool allow_any_order(uint64_t size);
  // Otherwise each write starts where the last one ended.
  void write(uint64_t offset, ByteView data);
  void commit();

 private:
  void open_path(const std::string& path, Readers readers, const Input& input);
  void refuse_if_input(const struct stat& status, const Input& input) const;
  void write_mapped(uint64_t offset, ByteView data);
  void write_next(ByteView data);
  void unmap();

  const std::string name_;
  std::optional<Base64Encoder> encoder_;
  // One of these two holds `descriptor_`.
  Descriptor in_place_;
  std::optional<OutputFile> pending_;
  int descriptor_ = -1;
  MutableBytes mapping_;
  Mutex plain_write_;  // Held by a thread that writes a mapped file through its descriptor.
};

// Whether this is "-", or another name for the same file.
bool is_standard_output(const std::string& path);

}  // namespace gpucryptfs::enc
