#include "vault/contents/file_record.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/damage_cause.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// Fills in the map, and returns the fault.
FileRecord::Fault complete_record(const FileContext& context, FileRecord& record) {
  const Header& header = record.header;
  const PageNumber end = context.layout.page_after(header.state.size);
  const bool is_distrusted = header.is_format_1 && !context.keys.trusts_format_1();
  const auto is_listed = [&](ByteView frame_name) {
    return context.lists != nullptr &&
           context.lists->has(record_for_header(*context.lists, record.stored_header, frame_name));
  };

  auto fault = FileRecord::Fault::none;
  std::optional<MapFiles::Found> found;
  if (is_distrusted && header.had_holes) {
    found = context.maps.find(header.identity.id, end.value(), is_listed);
    if (!found) fault = FileRecord::Fault::unlisted;
  } else if ((is_distrusted || context.keys.is_retired(header.secret.generation)) && !is_listed({})) {
    fault = FileRecord::Fault::unlisted;
  }
  if (const std::optional<FrameName>& frame = header.state.frame) {
    found = context.maps.find(header.identity.id, end.value(), [&](const FrameName& name) { return name == *frame; });
    if (!found && fault == FileRecord::Fault::none) fault = FileRecord::Fault::missing_map;
  }

  record.counter = header.state.counter;
  if (found) {
    record.map = std::move(found->covered);
    record.counter = Stamp(record.counter.epoch(), found->log.version);
    record.log = std::move(found->log);
  } else {
    for (const StampedPages& run : header.state.runs) record.map.set(run.pages, run.stamp);
  }
  record.map.set({record.map.end(), end}, record.counter);
  return fault;
}

}  // namespace

void FileRecord::check(const FileContext& context, std::string_view label) const {
  constexpr std::string_view kHowToAccept =
      "if you have put it there yourself, take it as it is with 'fsck --repair --accept'";
  switch (fault) {
    case Fault::none:
      return;
    case Fault::missing_header:
      if (context.markers.leftover_count() == 0) throw file_damage(label, "its header is missing");
      throw damage_error(
          fmt::format("{} has no header; either a crash came before this new file reached the disk, or it is damaged",
                      quote(label)));
    case Fault::unlisted:
      throw ExplainedDamage(fmt::format("{} {}, and no list vouches for it; {}", quote(label),
                                        context.keys.is_retired(header.secret.generation)
                                            ? "was written with retired keys"
                                            : "has the format from before the vault's upgrade",
                                        kHowToAccept),
                            DamageCause::unlisted);
    case Fault::missing_map:
      throw ExplainedDamage(
          fmt::format("the map of {} is missing or damaged; {}", quote(label),
                      "if no sync tool is still bringing it, rebuild it with 'fsck --repair --accept'"),
          DamageCause::unlisted);
  }
}

FileRecord read_file_record(const FileContext& context, StoredFile& store, std::string_view label, ByteView known) {
  std::array<uint8_t, kPageSize> first_page;
  const bool is_whole = store.read(StoredOffset(0), first_page) == kPageSize;
  FileRecord record{.stored_size = store.size()};
  const ByteView stored = ByteView(first_page).first(context.layout.header_size());
  if (!is_whole || is_all_zero(stored)) return record;
  record.first_page_is_blank = is_all_zero(ByteView(first_page).subspan(stored.size()));
  record.fault = FileRecord::Fault::none;
  if (std::ranges::equal(stored, known)) return record;
  record.header = decode_header(stored, context.keys, label);
  record.stored_header.assign(stored.begin(), stored.end());
  record.fault = complete_record(context, record);
  if (record.log) context.maps.note_user(record.header.identity.id, store, record.log->name);
  return record;
}

ListRecord record_for_header(const Lists& lists, ByteView stored_header, ByteView frame_name) {
  return lists.record_of(Listed::header, {stored_header, frame_name});
}

OldLength check_old_length(const FileContext& context, const FileRecord& record) {
  const PlainOffset size = record.header.state.size;
  const StoredOffset expected = context.layout.stored_size(size);
  OldLength length{.agrees = record.stored_size == expected && (size > PlainOffset(0) || record.first_page_is_blank)};
  if (!context.strict && context.markers.has_format_1(record.header.marker)) {
    length.may_be_blank_from = kFirstPage;
  } else if (!length.agrees) {
    length.is_damaged = context.strict || !context.markers.has_format_1() || record.stored_size < expected;
    if (!length.is_damaged) length.may_be_blank_from = context.layout.page_after(size);
  }
  if (record.header.had_holes && context.keys.trusts_format_1()) length.may_be_blank_from = kFirstPage;
  return length;
}

}  // namespace gpucryptfs
