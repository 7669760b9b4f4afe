#include "vault/contents/survey.hpp"

#include <algorithm>

namespace gpucryptfs {
namespace {

// Reads stored pages in rising order. Most surveys need only two, so its reads start small.
class PageScanner {
 public:
  // From `may_be_lost_from` on, a page that the store cannot read counts as blank.
  PageScanner(StoredFile& store, Layout layout, PageNumber may_be_lost_from = kNoPage)
      : store_(store), layout_(layout), may_be_lost_from_(may_be_lost_from) {}

  // Null if the store lacks the page. It lives until the next call.
  const uint8_t* at(PageNumber page) {
    if (!held_.contains(page)) {
      buffer_.resize(std::clamp(2 * buffer_.size(), 2 * kPageSize, kMiB));
      held_ = {page, page + read_from(page) / kPageSize};
    }
    return held_.contains(page) ? &buffer_[(page - held_.first) * kPageSize] : nullptr;
  }

  // The end of the blank pages that start here, as far as one look tells. The store's own holes are not read.
  PageNumber end_of_blank(PageNumber page, PageNumber limit) {
    if (!held_.contains(page)) {
      const std::optional<StoredOffset> data = store_.next_data(Layout::page_start(page));
      const PageNumber end = std::min(data ? Layout::page_of(*data) : Layout::page_of(store_.size()), limit);
      if (end > page) return end;
    }
    const uint8_t* stored = at(page);
    return stored != nullptr && is_all_zero(ByteView(stored, kPageSize).subspan(layout_.prefix_size(page))) ? page + 1
                                                                                                            : page;
  }

 private:
  size_t read_from(PageNumber page) {
    if (may_be_lost_from_ == kNoPage) return store_.read(Layout::page_start(page), buffer_);
    const MutableBytes one_page = MutableBytes(buffer_).first(kPageSize);
    if (page < may_be_lost_from_) return store_.read(Layout::page_start(page), one_page);
    return read_unless_lost(store_, Layout::page_start(page), one_page).value_or(kPageSize);
  }

  StoredFile& store_;
  const Layout layout_;
  const PageNumber may_be_lost_from_;
  Bytes buffer_;
  PageRange held_;
};

// Without a failed writeback, EIO may be a passing fault that hides intact pages.
PageNumber first_page_that_may_be_lost(const FileContext& context, PageNumber first_unsynced) {
  return context.has_lost_writeback ? first_unsynced : kNoPage;
}

struct PageForm {
  Stamp stamp;
  size_t bytes;
};

// What is known of one page beforehand.
struct Expectation {
  PageNumber page;
  Stamp mapped;
  size_t capacity;
  size_t recorded;
  size_t synced;
  size_t by_stored_size;
};

Expectation expectation_for(Layout layout, const FileRecord& record, PageNumber page, PlainOffset synced_size) {
  const size_t recorded = layout.bytes_in(page, record.header.state.size);
  return {.page = page,
          .mapped = recorded > 0 ? record.map.at(page) : Stamp::hole(),
          .capacity = layout.capacity(page),
          .recorded = recorded,
          .synced = layout.bytes_in(page, synced_size),
          .by_stored_size = layout.bytes_in(page, layout.plain_size(record.stored_size))};
}

std::optional<PageForm> accepted_form(const PageIo& io, const uint8_t* stored, const Expectation& expected,
                                      const Tolerance& tolerance) {
  const auto with = [&](Stamp stamp, size_t fewest, size_t most) -> std::optional<PageForm> {
    const std::optional<size_t> bytes = io.bytes_in(
        expected.page, stored, stamp,
        {std::max<size_t>(fewest, 1), most, {expected.recorded, expected.capacity, expected.by_stored_size}});
    return bytes ? std::optional(PageForm{stamp, *bytes}) : std::nullopt;
  };
  const Stamp counter = tolerance.counter;
  if (!expected.mapped.is_hole()) {
    const auto form = with(expected.mapped, tolerance.is_open_to_change ? expected.synced : expected.recorded,
                           expected.mapped == counter ? expected.capacity : expected.recorded);
    if (form) return form;
  }
  const Stamp found = counter.with_iv_part(io.iv_part_of(expected.page, stored));
  if (found == counter && found != expected.mapped) return with(found, expected.recorded + 1, expected.capacity);
  if (tolerance.is_open_to_change && found.follows(counter)) return with(found, expected.synced, expected.capacity);
  return std::nullopt;
}

// Tries every key that the file may have used.
std::optional<PageForm> any_form(const PageIo& io, const FileRecord& record, const uint8_t* stored,
                                 const Expectation& expected, bool may_be_partial) {
  const PageIo::Fill fill{
      may_be_partial ? 1 : expected.capacity, expected.capacity, {expected.by_stored_size, expected.recorded}};
  const uint32_t iv_part = io.iv_part_of(expected.page, stored);
  const std::shared_ptr<const Epochs> epochs = io.context().keys.epochs();
  const size_t old_bytes = expected.by_stored_size > 0 ? expected.by_stored_size : expected.capacity;
  if (io.bytes_in(expected.page, stored, Stamp::format_1(), {old_bytes, old_bytes}))
    return PageForm{Stamp::format_1(), old_bytes};
  // A lost map takes the counter's version with it. Even a busy file needs years to use up one page key.
  const uint64_t last_key_part = record.counter.key_part() + (record.fault == FileRecord::Fault::missing_map ? 16 : 1);
  for (uint64_t key_part = 0; key_part <= std::min(last_key_part, (Stamp::kVersionLimit >> 32U) - 1); ++key_part) {
    for (auto epoch = epochs->rbegin(); epoch != epochs->rend(); ++epoch) {
      const Stamp stamp((*epoch)->id, key_part << 32U | iv_part);
      if (!stamp.has_version()) continue;
      if (const std::optional<size_t> bytes = io.bytes_in(expected.page, stored, stamp, fill))
        return PageForm{stamp, *bytes};
    }
  }
  return std::nullopt;
}

}  // namespace

Survey survey_pages(const PageIo& io, FileRecord& record, PlainOffset synced_size, const Tolerance& tolerance,
                    PageNumber first) {
  const Layout& layout = io.context().layout;
  const PlainOffset recorded_size = record.header.state.size;
  PageScanner scanner(io.store(), layout, first_page_that_may_be_lost(io.context(), layout.page_after(synced_size)));
  Survey survey{recorded_size};
  for (PageNumber page = first;; ++page) {
    const Expectation expected = expectation_for(layout, record, page, synced_size);
    const bool is_recorded_whole = expected.recorded == expected.capacity;
    if (is_recorded_whole && expected.mapped.is_hole()) {
      page = std::min(record.map.rest_of_run(page).pages.end, layout.page_of(recorded_size)) - 1;
      continue;
    }
    const uint8_t* stored = scanner.at(page);
    if (stored != nullptr && expected.synced == expected.capacity && expected.mapped.has_version() &&
        io.iv_part_of(page, stored) == expected.mapped.iv_part()) {
      continue;  // Whether it is intact or not, it stays as it is.
    }
    const std::optional<PageForm> form =
        stored != nullptr ? accepted_form(io, stored, expected, tolerance) : std::nullopt;
    if (form) {
      survey.has_changed_map |= form->stamp != expected.mapped;
      record.map.set({page, page + 1}, form->stamp);
      if (form->bytes == expected.capacity) continue;
      survey.size = layout.plain_start(page) + form->bytes;
    } else if (expected.synced == 0 && (expected.recorded == 0 || !expected.mapped.is_hole())) {
      survey.size = layout.plain_start(page);
    } else if (!expected.mapped.is_hole()) {
      survey.is_cut = stored == nullptr;
      if (is_recorded_whole && !survey.is_cut) continue;
    }
    record.map.cut(layout.page_after(survey.size));
    return survey;
  }
}

PlainOffset rebuild_map(const PageIo& io, FileRecord& record) {
  const Layout& layout = io.context().layout;
  const bool knows_holes = record.fault != FileRecord::Fault::missing_map;
  const PageNumber end = Layout::page_of(record.stored_size);
  PageScanner scanner(io.store(), layout);
  PageMap map;
  PlainOffset size = layout.plain_size(record.stored_size);
  uint64_t highest = record.counter.version();
  while (map.end() < end) {
    const PageNumber page = map.end();
    if (const PageNumber blank_end = scanner.end_of_blank(page, end); blank_end > page) {
      map.set({page, blank_end}, Stamp::hole());
      continue;
    }
    const uint8_t* stored = scanner.at(page);
    if (stored == nullptr) throw Error("a file was cut while it was being read; try again");
    const Expectation expected = expectation_for(layout, record, page, record.header.state.size);
    const bool is_last = page + 1 == end;
    std::optional<PageForm> form;
    if (expected.recorded > 0 && knows_holes && expected.mapped.has_version())
      form = accepted_form(io, stored, expected, {});
    if (!form) form = any_form(io, record, stored, expected, is_last);
    // What a crash has left in a hole is no part of the file, unless the header is an older one that was put back.
    const bool is_stale = knows_holes && expected.recorded > 0 && expected.mapped.is_hole() &&
                          (!form || form->stamp.version() <= record.counter.version());
    const Stamp if_bad = expected.mapped.is_hole() ? record.counter : expected.mapped;
    map.set({page, page + 1}, is_stale ? Stamp::hole() : form ? form->stamp : if_bad);
    if (form && !is_stale && is_last) size = layout.plain_start(page) + form->bytes;
    if (form) highest = std::max(highest, form->stamp.version());
  }
  map.cut(layout.page_after(size));
  record.map = std::move(map);
  record.counter = Stamp(record.counter.epoch(), highest);
  return size;
}

bool has_intact_page_from(const PageIo& io, const FileRecord& record, PageNumber first) {
  const Layout& layout = io.context().layout;
  const PageNumber end = Layout::page_of(record.stored_size);
  PageScanner scanner(io.store(), layout, first_page_that_may_be_lost(io.context(), first));
  for (PageNumber page = first; page < end;) {
    if (const PageNumber blank_end = scanner.end_of_blank(page, end); blank_end > page) {
      page = blank_end;
      continue;
    }
    const uint8_t* stored = scanner.at(page);
    if (stored == nullptr) return false;
    const size_t capacity = layout.capacity(page);
    const Expectation expected{page,     {},
                               capacity, layout.bytes_in(page, record.header.state.size),
                               0,        layout.bytes_in(page, layout.plain_size(record.stored_size))};
    if (any_form(io, record, stored, expected, false)) return true;
    // Trying each padding is slow, so that is done only where the file may have ended.
    const Stamp found = record.counter.with_iv_part(io.iv_part_of(page, stored));
    if ((page + 1 == end || (expected.recorded > 0 && expected.recorded < capacity)) && found.has_version() &&
        io.bytes_in(page, stored, found, {1, capacity, {expected.recorded, expected.by_stored_size}})) {
      return true;
    }
    ++page;
  }
  return false;
}

PageMap map_of_old_file(const FileContext& context, StoredFile& store, PlainOffset size, PageNumber may_be_blank_from) {
  const PageNumber end = context.layout.page_after(size);
  PageScanner scanner(store, context.layout);
  PageMap map;
  map.set({kFirstPage, std::min(may_be_blank_from, end)}, Stamp::format_1());
  while (map.end() < end) {
    const PageNumber page = map.end();
    const PageNumber blank_end = scanner.end_of_blank(page, end);
    map.set({page, std::max(blank_end, page + 1)}, blank_end > page ? Stamp::hole() : Stamp::format_1());
  }
  return map;
}

}  // namespace gpucryptfs
