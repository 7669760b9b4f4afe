#include "vault/contents/length_check.hpp"

#include <fmt/format.h>

namespace gpucryptfs {

LengthCheck check_length(const FileContext& context, StoredFile& store, std::string_view label) {
  const Layout& layout = context.layout;
  std::array<uint8_t, kPageSize> first_page{};
  store.read(StoredOffset(0), first_page);
  LengthCheck verdict{.stored_size = store.size()};
  const ByteView stored_header = ByteView(first_page).first(layout.header_size());
  if (verdict.stored_size >= StoredOffset(kPageSize) && !is_all_zero(stored_header)) {
    verdict.header = decode_header(stored_header, context.keys, label);
  }

  const LengthRecord record = verdict.record();
  const StoredOffset recorded_size = layout.stored_size(record.plain_size);
  if (!verdict.header) {
    verdict.finding = "its header is missing";
  } else if (verdict.stored_size != recorded_size) {
    verdict.finding = fmt::format("its stored file has {} bytes, but should have {} according to its recorded length",
                                  verdict.stored_size.value(), recorded_size.value());
  } else if (record.plain_size == PlainOffset(0) && !is_all_zero(ByteView(first_page).subspan(stored_header.size()))) {
    verdict.finding = "its recorded length is 0, but it holds data";
  }

  // The marker is noted even if strict mode does not trust it, since it must still explain the file to other processes.
  if (verdict.header && context.markers.is_leftover(record.marker)) verdict.leftover_marker = record.marker;
  if (verdict.leftover_marker && context.markers.is_trusted(*verdict.leftover_marker)) {
    verdict.may_be_blank_from = kFirstPage;
  } else if (!verdict.finding.empty()) {
    const std::optional<MarkerId> any = context.markers.any_trusted();
    verdict.is_damaged = !any || (verdict.header && verdict.stored_size < recorded_size);
    if (verdict.is_damaged) return verdict;
    if (!verdict.leftover_marker) verdict.leftover_marker = any;
    verdict.may_be_blank_from = layout.page_after(record.plain_size);
  }
  return verdict;
}

size_t stale_tail_size(const FileContext& context, StoredFile& store, PageNumber page) {
  std::array<uint8_t, kPageSize> room;
  const MutableBytes tail = MutableBytes(room).subspan(context.layout.prefix_size(page));
  const size_t length = store.read(context.layout.iv_start(page), tail);
  // A tail of a few bytes can be zero by chance, and hide the rest of a page that is on the disk.
  const bool conclusive = length == 0 || length >= kPageIvSize || context.markers.leftover_count() == 0;
  return conclusive && is_all_zero(tail.first(length)) ? 0 : length;
}

}  // namespace gpucryptfs
