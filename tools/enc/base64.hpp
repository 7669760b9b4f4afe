// Base64 as a stream. Only encrypted bytes pass through, so tables are safe.
#pragma once

#include <string>

#include "common/bytes.hpp"

namespace gpucryptfs::enc {

// Writes what OpenSSL does: lines of 64 characters, or one line with no end. A result lasts until the next call.
class Base64Encoder {
 public:
  explicit Base64Encoder(bool one_line) : one_line_(one_line) {}

  ByteView encode(ByteView bytes);
  ByteView finish();

 private:
  void add_line(ByteView bytes);

  const bool one_line_;
  Bytes pending_;  // Less than a line.
  Bytes text_;
};

// Takes lines of any length, with any white space and a UTF-8 byte-order mark.
class Base64Decoder {
 public:
  // `what` names the input in errors.
  explicit Base64Decoder(std::string what) : what_(std::move(what)) {}

  // In place, since no character gives more than one byte. Returns how many bytes there are.
  size_t decode(MutableBytes text);
  // Throws if the text ended in the middle of a group.
  void finish() const;

 private:
  void take_other(uint8_t character, uint64_t position);

  const std::string what_;
  uint64_t position_ = 0;
  uint32_t bits_ = 0;
  unsigned digits_ = 0;  // Of the group of four, with its padding.
  bool ended_ = false;
};

}  // namespace gpucryptfs::enc
