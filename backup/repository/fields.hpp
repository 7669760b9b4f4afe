// The fields of which packs, indexes and snapshots are made.
#pragma once

#include <functional>
#include <string>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/format_version.hpp"

namespace gpucryptfs {

inline constexpr size_t kLongestField = 16 * kMiB;

template <std::unsigned_integral T>
void put_number(Bytes& output, T value) {
  output.resize(output.size() + sizeof(T));
  store_big_endian(&output[output.size() - sizeof(T)], value);
}

inline void put_raw(Bytes& output, ByteView bytes) {
  output.resize(output.size() + bytes.size());
  std::ranges::copy(bytes, MutableBytes(output).last(bytes.size()).begin());
}

// After its length.
inline void put_text(Bytes& output, std::string_view text) {
  put_number<uint32_t>(output, text.size());
  put_raw(output, bytes_of(text));
}

inline Error malformed_backup() { return damage_error("it is malformed"); }

// The end of the input, or a field that is too long, is a damage error.
class FieldReader {
 public:
  // Gives the next piece, which lives until the next call. An empty one is the end.
  using Source = std::function<ByteView()>;

  explicit FieldReader(Source source) : source_(std::move(source)) {}
  explicit FieldReader(ByteView all) : source_([] { return ByteView(); }), rest_(all) {}

  bool at_end() {
    if (rest_.empty()) rest_ = source_();
    return rest_.empty();
  }

  void raw(MutableBytes output) {
    while (!output.empty()) {
      if (at_end()) throw malformed_backup();
      const size_t count = std::min(output.size(), rest_.size());
      std::copy_n(rest_.begin(), count, output.begin());
      rest_ = rest_.subspan(count);
      output = output.subspan(count);
    }
  }

  template <typename FixedBytes>
  FixedBytes fixed() {
    FixedBytes bytes{};
    raw(bytes);
    return bytes;
  }

  template <std::unsigned_integral T>
  T number() {
    return load_big_endian<T>(fixed<std::array<uint8_t, sizeof(T)>>().data());
  }

  std::string text() {
    const auto size = number<uint32_t>();
    if (size > kLongestField) throw malformed_backup();
    std::string value(size, '\0');
    raw({reinterpret_cast<uint8_t*>(value.data()), value.size()});
    return value;
  }

 private:
  Source source_;
  ByteView rest_;
};

// Each file starts with its kind and its name, so that it cannot stand in for another.
inline Bytes encode_start(FormatVersion /*version*/, const std::string& kind, const std::string& name) {
  Bytes start;
  put_text(start, kind + ' ' + name);
  return start;
}

inline void check_start(FormatVersion /*version*/, FieldReader& fields, const std::string& kind,
                        const std::string& name) {
  if (fields.text() != kind + ' ' + name)
    throw damage_error("it has been renamed, or replaced by another file of the backups");
}

}  // namespace gpucryptfs
