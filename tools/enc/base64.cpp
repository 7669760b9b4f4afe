#include "tools/enc/base64.hpp"

#include <openssl/evp.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs::enc {
namespace {

constexpr size_t kBytesPerLine = 48;
constexpr uint8_t kNoDigit = 0xff;

constexpr std::array<uint8_t, 256> kDigitValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kNoDigit);
  uint8_t value = 0;
  for (const char digit : std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")) {
    values[static_cast<uint8_t>(digit)] = value++;
  }
  return values;
}();

}  // namespace

ByteView Base64Encoder::encode(ByteView bytes) {
  text_.clear();
  while (!bytes.empty()) {
    const ByteView part = bytes.first(std::min(bytes.size(), kBytesPerLine - pending_.size()));
    bytes = bytes.subspan(part.size());
    pending_.insert(pending_.end(), part.begin(), part.end());
    if (pending_.size() < kBytesPerLine) break;
    add_line(pending_);
    pending_.clear();
  }
  return text_;
}

ByteView Base64Encoder::finish() {
  text_.clear();
  if (!pending_.empty()) add_line(pending_);
  return text_;
}

void Base64Encoder::add_line(ByteView bytes) {
  std::array<uint8_t, kBytesPerLine / 3 * 4 + 1> line;
  const int size = EVP_EncodeBlock(line.data(), bytes.data(), static_cast<int>(bytes.size()));
  line[size] = '\n';
  text_.insert(text_.end(), line.begin(), line.begin() + size + (one_line_ ? 0 : 1));
}

// OpenSSL's decoder is not used: it takes some bad text, and long lines, for the end of the input.
size_t Base64Decoder::decode(MutableBytes text) {
  size_t size = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const uint8_t value = kDigitValues[text[i]];
    if (value == kNoDigit || ended_) {
      take_other(text[i], position_ + i);
      continue;
    }
    bits_ = bits_ << 6U | value;
    if (digits_ > 0) text[size++] = static_cast<uint8_t>(bits_ >> (6 - 2 * digits_));
    digits_ = (digits_ + 1) % 4;
  }
  position_ += text.size();
  return size;
}

void Base64Decoder::take_other(uint8_t character, uint64_t position) {
  constexpr std::array<uint8_t, 3> kByteOrderMark{0xef, 0xbb, 0xbf};
  if (character == ' ' || (character >= '\t' && character <= '\r')) return;
  if (position < kByteOrderMark.size() && character == kByteOrderMark[position]) return;
  if (character != '=' || digits_ < 2) {
    throw damage_error(what_ + " is not base64: byte " + std::to_string(position + 1) + " is " +
                       quote(text_of({&character, 1})) + (ended_ ? ", after the closing '='" : "") +
                       "; -a takes base64 alone, saved as ASCII or UTF-8");
  }
  ended_ = true;
  digits_ = (digits_ + 1) % 4;
}

void Base64Decoder::finish() const {
  if (digits_ != 0)
    throw damage_error(what_ + " is cut short: its base64 ends within a group of four characters; get a complete copy");
}

}  // namespace gpucryptfs::enc
