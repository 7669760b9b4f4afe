#include "common/secret_text.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

using namespace std::string_view_literals;

constexpr uint8_t kNeverInUtf8 = 0xff;
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// iconv takes the byte order from the mark, but must be told the width. Null if there is no such mark.
const char* wide_encoding_of(std::string_view text) {
  if (text.starts_with("\xff\xfe\0\0"sv) || text.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ? "UTF-16" : nullptr;
}

template <template <typename> typename Allocator>
std::vector<uint8_t, Allocator<uint8_t>> as_utf8(ByteView text) {
  const char* encoding = wide_encoding_of(text_of(text));
  if (encoding == nullptr) {
    // Tools that do not know the mark add another.
    while (text_of(text).starts_with(kUtf8Mark)) text = text.subspan(kUtf8Mark.size());
    return {text.begin(), text.end()};
  }
  // Asked for UTF-8, iconv would pass the code points through a buffer of its own, which we cannot wipe.
  std::vector<utf8proc_int32_t, Allocator<utf8proc_int32_t>> code_points(text.size() / 2 + 1);
  iconv_t converter = iconv_open("WCHAR_T", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw usage_error(std::string("this system cannot read text in ") + encoding + "; save the file as UTF-8");
  }
  char* input = const_cast<char*>(text_of(text).data());
  char* output = reinterpret_cast<char*>(code_points.data());
  size_t unread = text.size();
  size_t room = std::span(code_points).size_bytes();
  iconv(converter, &input, &unread, &output, &room);
  iconv_close(converter);

  const auto count = static_cast<utf8proc_ssize_t>(code_points.size() - room / sizeof(utf8proc_int32_t));
  const auto* encoded = reinterpret_cast<const uint8_t*>(code_points.data());
  std::vector<uint8_t, Allocator<uint8_t>> utf8(
      encoded, encoded + utf8proc_reencode(code_points.data(), count, UTF8PROC_STABLE));
  // A shell that appends its own line end to such text leaves less than a character.
  if (unread > 0) {
    const uint8_t next = text.last(unread)[0];
    const bool is_part = unread < (encoding == "UTF-32"sv ? 4U : 2U);
    utf8.push_back(is_part && (next == '\n' || next == '\r') ? next : kNeverInUtf8);
  }
  return utf8;
}

}  // namespace

LockedBytes to_utf8(ByteView text) { return as_utf8<LockedAllocator>(text); }
Bytes public_text_to_utf8(ByteView text) { return as_utf8<std::allocator>(text); }

// utf8proc's one-call form would leave copies in memory that we cannot wipe.
std::optional<LockedBytes> to_nfc(ByteView utf8) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  const auto size = static_cast<utf8proc_ssize_t>(utf8.size());
  const utf8proc_ssize_t count = utf8proc_decompose(utf8.data(), size, nullptr, 0, kOptions);
  if (count < 0) return std::nullopt;
  // The UTF-8 is written over the code points, and ends with a zero byte.
  std::vector<utf8proc_int32_t, LockedAllocator<utf8proc_int32_t>> buffer(count + 1);
  if (utf8proc_decompose(utf8.data(), size, buffer.data(), count, kOptions) != count) return std::nullopt;
  const utf8proc_ssize_t length = utf8proc_reencode(buffer.data(), count, kOptions);
  if (length < 0) return std::nullopt;
  const auto* composed = reinterpret_cast<const uint8_t*>(buffer.data());
  return LockedBytes(composed, composed + length);
}

}  // namespace gpucryptfs
